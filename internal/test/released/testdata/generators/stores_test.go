// Runs in bootstrap of the release. See ../README.md.
package bootstrap_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/teststore"
)

// recorder answers every download itself, and keeps the answers.
type recorder map[string]string

func (r recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	url, response := request.URL.String(), httptest.NewRecorder()
	switch path.Ext(url) {
	case ".sha256":
		r[url] = fmt.Sprintf("%x", sha256.Sum256([]byte(url)))
	case ".docker_tag":
		r[url] = regexp.MustCompile(`v1\.[^/]+`).FindString(url)
	default:
		response.WriteHeader(http.StatusNotFound)
	}
	response.WriteString(r[url])
	return response.Result(), nil
}

type savedNode struct {
	Name         string            `json:"name"`
	Version      string            `json:"version,omitempty"`
	Spec         spec              `json:"spec"`
	FileContents map[string][]byte `json:"fileContents,omitempty"`
	Agent        *bootstrap.Agent  `json:"agent,omitempty"`
	Digest       string            `json:"digest"`
	Parts        map[string]string `json:"parts,omitempty"`
	Summary      *corev1.Secret    `json:"summary,omitempty"`
}

const everySetting = `
taints:
- {key: example.com/dedicated, value: "true", effect: NoSchedule}
- {key: spot, effect: PreferNoSchedule}
kubelet:
  maxPods: 42
  podPidsLimit: 1099511627776
  kubeReserved: {cpu: 500m, memory: 1Gi}
  systemReserved: {cpu: 1, ephemeral-storage: 1e9}
  evictionHard: memory.available<100Mi,nodefs.available<10%,nodefs.inodesFree<5%,imagefs.available<10%,imagefs.inodesFree<5%
  evictionSoft: memory.available<300Mi
  evictionSoftGracePeriod: memory.available=30s
  imageGCHighThresholdPercent: 70
  imageGCLowThresholdPercent: 0
  serializeImagePulls: false
  containerLogMaxSize: 10Mi
  containerLogMaxFiles: 3
  cpuManagerPolicy: static
  topologyManagerPolicy: best-effort
  allowedUnsafeSysctls: ["net.core.*", kernel.msgmax]
  shutdownGracePeriod: 90s
  shutdownGracePeriodCriticalPods: 30s
  featureGates: {Gate10: true, Gate9: false}
  logLevel: 4
`

const filesAndCommands = `
files:
- {path: /etc/app//plain, content: "<a> & é\n"}
- {path: /etc/app/empty, owner: "app:staff", mode: "4750"}
- {path: /etc/app/token, contentFrom: {secret: {name: app, key: token}}}
preNodeupCommands: ["echo 'one' > /tmp/a && true", ""]
postNodeupCommands: ["echo two"]
`

func parseSpec(text string) (parsed spec) {
	check(yaml.UnmarshalStrict([]byte(text), &parsed))
	return parsed
}

func saveStore(t *testing.T, name string, store *teststore.Store, from bootstrap.Source, versions []string, nodes ...savedNode) {
	t.Run(name, func(t *testing.T) {
		// Only what a worker is made from is kept, and the digests come from that copy.
		kept := regexp.MustCompile(`^(config|cluster-completed.spec|kops-version.txt|instancegroup/.*|igconfig/.*|secrets/dockerconfig|pki/ssh/.*|pki/private/(kubernetes-ca|etcd-clients-ca-cilium)/.*)$`)
		objects, copied := map[string]string{}, &teststore.Store{Dir: t.TempDir(), ClusterName: store.ClusterName}
		check(fs.WalkDir(os.DirFS(store.Path("")), ".", func(key string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || !kept.MatchString(key) {
				return err
			}
			text := strings.ReplaceAll(string(must(store.Read(key))), store.Dir, "/store")
			objects[key] = regexp.MustCompile(`http://127\.0\.0\.1:\d{5}/`).ReplaceAllString(text, "https://files.example.com/")
			return copied.Write(key, []byte(objects[key]))
		}))
		downloads, transport := recorder{}, http.DefaultTransport
		http.DefaultTransport = downloads
		defer func() { http.DefaultTransport = transport }()

		agent := &bootstrap.Agent{
			Binaries: []node.Artifact{
				{Architecture: "amd64", URLs: []string{"https://files.example.com/agent-amd64?a=1&b=2", "s3://mirror/agent"}, SHA256: strings.Repeat("a", 64)},
				{Architecture: "arm64", URLs: []string{"https://files.example.com/agent-arm64"}, SHA256: strings.Repeat("b", 64)},
			},
			TrustedKeys: []ed25519.PublicKey{bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32)},
		}
		contents := map[string][]byte{"/etc/app/token": {0, 255, '\n'}}
		if len(nodes) == 0 {
			nodes = []savedNode{
				{Name: "pinned"},
				{Name: "served", Spec: served},
				{Name: "agent skipped", Agent: agent, Spec: spec{Agent: bootstrapv1.AgentSkip}},
				{Name: "served with files and an agent", Agent: agent, FileContents: contents, Spec: parseSpec(filesAndCommands + "configSource: Served")},
				{Name: "everything", Agent: agent, FileContents: contents, Spec: parseSpec(everySetting + filesAndCommands)},
			}
		}
		for _, version := range versions {
			nodes = append(nodes, savedNode{Name: "at " + version, Version: version, Agent: agent})
		}
		from.ClusterName = store.ClusterName
		source := from
		source.StateStore = copied.URL()
		snapshot := must(bootstrap.Read(t.Context(), source))
		for i := range nodes {
			n := &nodes[i]
			group := must(snapshot.Group(t.Context(), n.Spec.InstanceGroup, n.Version))
			described := must(group.Describe(bootstrap.Request{Spec: n.Spec, FileContents: n.FileContents, Agent: n.Agent}))
			n.Digest, n.Parts = described.Configuration.Digest, map[string]string{}
			parts := map[string]json.RawMessage{"nodeupConfig": described.NodeupConfig}
			check(json.Unmarshal(must(json.Marshal(described.Configuration)), &parts))
			delete(parts, "digest")
			for key, value := range parts {
				n.Parts[key] = fmt.Sprintf("%.4x", sha256.Sum256(value))
			}
			if n.Name == "everything" || n.Name == "embedded" {
				n.Summary = keepSummary(t, summary.Input{Configuration: described.Configuration, NodeupConfig: described.NodeupConfig, Spec: n.Spec})
			}
		}
		text := must(json.MarshalIndent(map[string]any{"source": from, "objects": objects, "downloads": downloads, "nodes": nodes}, "", " "))
		check(os.WriteFile(filepath.Join(os.Getenv("FIXTURES"), "stores", name+".json"), append(text, '\n'), 0o644))
	})
}

func keepSummary(t *testing.T, input summary.Input) *corev1.Secret {
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme), bootstrapv1.AddToScheme(scheme))
	c, secrets := fake.NewClientBuilder().WithScheme(scheme).Build(), &corev1.SecretList{}
	controlPlane := &controlplanev1.KopsManagedControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "prod", UID: "1"}}
	check(summary.Keeper{Client: c, Clock: clock.RealClock{}}.Keep(t.Context(), "prod", controlPlane, input), c.List(t.Context(), secrets))
	secrets.Items[0].ResourceVersion = ""
	return &secrets.Items[0]
}

func TestSaveFixtures(t *testing.T) {
	var plain bootstrap.Source
	saveStore(t, "aws", cloud(t, "minimal-1.34"), plain, []string{"v1.32.9", "v1.33.4", "v1.34.3", "v1.35.1", "v1.36.0"})
	saveStore(t, "aws-ipv6", cloud(t, "minimal-ipv6-cilium"), plain, nil)
	saveStore(t, "aws-containerd", cloud(t, "containerd-custom"), plain, []string{"v1.33.4"})
	saveStore(t, "aws-without-dns", cloud(t, "minimal-dns-none"), bootstrap.Source{APIAddresses: []string{"10.0.0.2", "fd00::1"}}, nil)
	saveStore(t, "gce", cloud(t, "minimal_gce"), bootstrap.Source{Nodeup: teststore.NodeupDigests()}, []string{"v1.33.4", "v1.34.3"})
	saveStore(t, "gce-cilium", cloud(t, "minimal_gce_ilb_cilium_etcd"), plain, nil)
	saveStore(t, "azure", cloud(t, "minimal_azure"), plain, nil)

	// These values are ones that YAML libraries write in different ways.
	awkward := fields{
		"long": strings.Repeat("many words ", 20) + "end", "lines": "a\n\tb \n\n", "unicode": "é✓😀", "empty": "", "none": nil, "list": []any{},
		"strings": []any{"yes", "on", "~", "0644", "1e3", "1_000", "12:30", "2026-01-01", "<<", "a: b", "# c", " d", "<&>"},
		"big":     int64(1) << 53, "fraction": 0.000001, "a10": true, "a9": false, "B": true,
	}
	store := cloud(t, "minimal-1.34")
	check(
		store.Set(nodesConfig, awkward, "Unknown"),
		store.Set(nodesConfig, []any{fields{"name": "a", "path": "/srv/a", "content": "x\ny\n"}, fields{"name": "b"}}, "FileAssets"),
		store.Set(nodesConfig, []any{[]any{fields{"manifest": "x"}}, []any{fields{"name": "clean.timer"}}}, "Hooks"),
		store.Set(teststore.CompletedSpec, fields{"httpProxy": fields{"host": "proxy", "port": int64(3128)}, "excludes": "a,b"}, "spec", "egressProxy"),
		store.Set("instancegroup/nodes", true, "spec", "compressUserData"),
		store.SetFileRepository("https://files.example.com/repository"),
	)
	saveStore(t, "aws-customized", store, bootstrap.Source{KubernetesReleaseURL: "https://files.example.com/release/"}, []string{"v1.33.4"})

	store = cloud(t, "minimal-1.34")
	check(store.PromoteCA(must(store.StageCA())), store.ApplyCA(), store.Write(teststore.DockerConfig, []byte(`{"Data":"e30="}`)))
	saveStore(t, "aws-rotating-with-dockerconfig", store, plain, nil, savedNode{Name: "served", Spec: served},
		savedNode{Name: "embedded", Spec: spec{DockerConfig: bootstrapv1.DockerConfigEmbed}}, savedNode{Name: "omitted", Spec: spec{DockerConfig: bootstrapv1.DockerConfigOmit}})

	for release, name := range map[string]string{"v1.35.0": "minimal-1.34", "v1.36.0": "minimal_gce"} {
		for _, expected := range must(teststore.Cases(release)) {
			if expected.Name() == name {
				store := must(expected.Lay(t.TempDir()))
				check(store.Write(teststore.KopsVersion, []byte(release[1:])))
				saveStore(t, "kops-"+release, store, plain, nil)
			}
		}
	}

	saveStore(t, "metal", &metal(t, teststore.MetalOptions{}).Store, plain, []string{"v1.33.4", "v1.35.1"})
	server := releases(t)
	built := metal(t, teststore.MetalOptions{Releases: server, KubernetesVersion: server.URL + "/v1.34.3", Set: []string{
		"spec.networking.egressProxy.httpProxy.host=127.0.0.1", "spec.networking.egressProxy.httpProxy.port=9", "spec.kubelet.maxPods=77",
	}})
	saveStore(t, "metal-build", &built.Store, bootstrap.Source{Nodeup: []controlplanev1.Binary{
		{Architecture: "arm64", URLs: []string{"https://files.example.com/nodeup"}, SHA256: strings.Repeat("c", 64)},
	}}, []string{"v1.33.4"})
}
