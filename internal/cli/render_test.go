package cli_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"

	"github.com/capkops/capkops/internal/cli"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	template = `apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KopsConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      instanceGroup: nodes
      taints:
        - {key: dedicated, value: db, effect: NoSchedule}
      files:
        - path: /etc/motd
          content: |
            first line
            second line
        - path: /etc/token
          contentFrom: {secret: {name: extras, key: token}}
`
	secret = `apiVersion: v1
kind: Secret
metadata:
  name: extras
data:
  token: ZnJvbSBhIFNlY3JldAo=
`
	clean = template + "---\n" + secret
)

// command is a render of a case, with the digests given so that it needs no network.
func command(t *testing.T, caseName string) cli.Render {
	store, err := teststore.Cloud(t.TempDir(), caseName)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	render := cli.Render{State: store.URL(), Name: store.ClusterName, Output: cli.OutputUserData}
	for _, binary := range teststore.NodeupDigests() {
		render.NodeupSHA256 = append(render.NodeupSHA256, binary.Architecture+"="+binary.SHA256)
	}
	return render
}

func run(t *testing.T, render cli.Render, config string) (stdout, stderr string, err error) {
	if config != "" {
		render.Config = "-"
	}
	var out, warnings bytes.Buffer
	err = render.Run(t.Context(), strings.NewReader(config), &out, &warnings)
	return out.String(), warnings.String(), err
}

func output(t *testing.T, render cli.Render, config string) string {
	t.Helper()
	stdout, stderr, err := run(t, render, config)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	NewWithT(t).Expect(stderr).To(BeEmpty())
	return stdout
}

func TestOutputs(t *testing.T) {
	g := NewWithT(t)
	render := command(t, "minimal-1.34")
	userData := output(t, render, clean)
	g.Expect(userData).To(And(HavePrefix("#!/bin/bash\n"), ContainSubstring("first line\nsecond line\n"), ContainSubstring("from a Secret\n")))

	render.Output = cli.OutputKopsUserData
	g.Expect(userData).To(ContainSubstring(output(t, render, clean)))
	render.ConfigSource, render.NodeupURLs = "served", []string{"amd64=https://a.example.com/nodeup.xz", "amd64=https://b.example.com/nodeup.xz"}
	g.Expect(output(t, render, "")).To(And(ContainSubstring("ConfigServer:"), Not(ContainSubstring("capkops")),
		ContainSubstring("AMD64=https://a.example.com/nodeup.xz,https://b.example.com/nodeup.xz\n")))

	render.Output, render.ConfigSource, render.KubernetesVersion = cli.OutputNodeupConfig, "Pinned", "v1.33.0"
	g.Expect(output(t, render, clean)).To(And(ContainSubstring("KubernetesVersion: 1.33.0\n"), ContainSubstring("- dedicated=db:NoSchedule\n")))
}

func TestTheStoreAndNameComeFromKopssEnvironment(t *testing.T) {
	render := command(t, "minimal-1.34")
	want := output(t, render, "")
	dir := strings.TrimPrefix(render.State, "file://")
	t.Chdir(dir)
	t.Setenv("KOPS_STATE_STORE", "../"+filepath.Base(dir)+"/")
	t.Setenv("KOPS_CLUSTER_NAME", render.Name+"\r")
	render.State, render.Name = "", ""
	NewWithT(t).Expect(output(t, render, "")).To(Equal(want))
}

func TestConfigFilesAsPeopleSaveThem(t *testing.T) {
	g := NewWithT(t)
	render := command(t, "minimal-1.34")
	want := output(t, render, clean)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	g.Expect(err).NotTo(HaveOccurred())
	item := func(document string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(document), "\n", "\n  ") + "\n"
	}
	for name, config := range map[string]string{
		"CRLF": crlf, "byte-order mark": "\uFEFF" + crlf, "UTF-16": utf16,
		"joined":          "\uFEFF" + secret + "\uFEFF---\n" + template,
		"other documents": "---\n# notes\n---\napiVersion: v1\nkind: Namespace\nmetadata: {name: a}\n--- # next\n" + clean + "---\n",
		"kubectl get":     "apiVersion: v1\nkind: List\nitems:\n" + item(template) + item(secret),
		"stringData":      template + "---\nkind: Secret\nmetadata: {name: extras}\nstringData: {token: \"from a Secret\\n\"}",
		"KopsConfig in JSON": secret + "---\n" + `{"apiVersion": "bootstrap.cluster.x-k8s.io/v1beta1", "kind": "KopsConfig", "status": {"ready": true}, "spec": {
	"taints": [{"key": "dedicated", "value": "db", "effect": "NoSchedule"}],
	"files": [{"path": "/etc/motd", "content": "first line\nsecond line\n"}, {"path": "/etc/token", "contentFrom": {"secret": {"name": "extras", "key": "token"}}}]}}`,
	} {
		render.Config = filepath.Join(t.TempDir(), "config.yaml")
		g.Expect(os.WriteFile(render.Config, []byte(config), 0o600)).To(Succeed())
		g.Expect(output(t, render, "")).To(Equal(want), name)
	}
}

func TestBadInputPrintsNothing(t *testing.T) {
	good := command(t, "minimal-1.34")
	t.Setenv("KOPS_STATE_STORE", "")
	t.Setenv("KOPS_CLUSTER_NAME", "")
	expectFailure := func(render cli.Render, config, phrase string) {
		stdout, _, err := run(t, render, config)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(phrase)))
		NewWithT(t).Expect(stdout).To(BeEmpty())
	}
	for phrase, change := range map[string]func(*cli.Render){
		"KOPS_STATE_STORE":                  func(r *cli.Render) { r.State = "" },
		"KOPS_CLUSTER_NAME":                 func(r *cli.Render) { r.Name = "" },
		"it has minimal.example.com":        func(r *cli.Render) { r.Name = "other" },
		"worker groups (nodes)":             func(r *cli.Render) { r.InstanceGroup = "other" },
		"kops-user-data or nodeup-config":   func(r *cli.Render) { r.Output = "yaml" },
		"pinned or served":                  func(r *cli.Render) { r.ConfigSource = "both" },
		"amd64=HEX":                         func(r *cli.Render) { r.NodeupSHA256 = []string{"abc"} },
		"ARCH=URL":                          func(r *cli.Render) { r.NodeupURLs = []string{"https://example.com"} },
		"no such file":                      func(r *cli.Render) { r.Config = "missing.yaml" },
		"v1.35.0 is newer":                  func(r *cli.Render) { r.KubernetesVersion = "1.35.0" },
		"behind the control plane's v1.34.": func(r *cli.Render) { r.KubernetesVersion = "1.30.0" },
	} {
		render := good
		change(&render)
		expectFailure(render, "", phrase)
	}
	for phrase, config := range map[string]string{
		"no KopsConfig":               secret,
		"several configs":             clean + "---\n" + template,
		"add Secret extras":           template,
		"add the key token":           strings.Replace(clean, "  token: ", "  other: ", 1),
		"values of data base64":       strings.Replace(clean, "Ao=", "A!", 1),
		`"spec.template.spec.taint"`:  strings.Replace(clean, "taints:", "taint:", 1),
		"may need quotes":             strings.Replace(clean, "content: |", "mode: 0644\n          content: |", 1),
		"written without aliases":     clean + teststore.ManyAliases(),
		"expands to more than 16 MiB": strings.Repeat("{kind: List, items: [", 4000) + strings.Repeat("]}", 4000),
		"already set":                 template + "      instanceGroup: other\n",
		"document 2 is malformed":     template + "---\na: [",
		"make it bootstrap.cluster":   strings.Replace(clean, "v1beta1", "v1", 1),
		"save it as UTF-8":            strings.Replace(clean, "first", "caf\xe9", 1),
	} {
		expectFailure(good, config, phrase)
	}
}

func TestAnUnknownAPIAddressWarnsAndPrints(t *testing.T) {
	g := NewWithT(t)
	render := command(t, "minimal-dns-none")
	stdout, stderr, err := run(t, render, "")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(stdout).To(And(HavePrefix("#!/bin/bash\n"), Not(ContainSubstring("Warning"))))
	g.Expect(stderr).To(And(HavePrefix("Warning: "), ContainSubstring("--api-address")))

	render.APIAddresses = []string{"172.20.0.9"}
	g.Expect(output(t, render, "")).To(ContainSubstring("APIServerIPs:\n- 172.20.0.9\n"))
}

func TestOnlyUserDataIsLimitedInSize(t *testing.T) {
	g := NewWithT(t)
	render := command(t, "minimal-1.34")
	small := strings.Replace(clean, "instanceGroup: nodes", "maxUserDataBytes: 100", 1)
	_, _, err := run(t, render, small)
	g.Expect(err).To(MatchError(ContainSubstring("maxUserDataBytes allows 100")))
	render.Output = cli.OutputNodeupConfig
	g.Expect(output(t, render, small)).To(ContainSubstring("KubeletConfig:"))
}

func TestAStoreThatHangsTimesOut(t *testing.T) {
	server := teststore.NewS3(t.TempDir())
	defer server.Close()
	server.SetFault(teststore.Hang)
	t.Setenv("S3_ENDPOINT", server.Endpoint)
	t.Setenv("S3_ACCESS_KEY_ID", teststore.AccessKeyID)
	t.Setenv("S3_SECRET_ACCESS_KEY", teststore.SecretAccessKey)
	_, _, err := run(t, cli.Render{State: server.URL, Name: "a", Output: cli.OutputUserData, Timeout: 100 * time.Millisecond}, "")
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("did not answer in time")))
}
