package bootstrap_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/released"
	"github.com/capkops/capkops/internal/test/teststore"
)

// savedDownloads answers from a fixture, and opens no connection.
type savedDownloads map[string]string

func (s savedDownloads) RoundTrip(request *http.Request) (*http.Response, error) {
	response := httptest.NewRecorder()
	answer, found := s[request.URL.String()]
	if !found {
		response.WriteHeader(http.StatusNotFound)
	}
	response.Body.WriteString(answer)
	return response.Result(), nil
}

// redescribed is a node that both the release and this code have described.
type redescribed struct {
	name string
	was  released.Node
	now  *bootstrap.Node
}

// It must not be parallel, since it replaces the process's HTTP transport.
func TestNodesOfTheRelease(t *testing.T) {
	nodes := redescribe(t)
	t.Run("keep their digests", func(t *testing.T) { testDigests(t, nodes) })
	t.Run("fill every field", func(t *testing.T) { testEveryFieldIsFilled(t, nodes) })
	t.Run("keep their summaries", func(t *testing.T) { testSummaries(t, nodes) })
}

func redescribe(t *testing.T) (nodes []redescribed) {
	transport := http.DefaultTransport
	defer func() { http.DefaultTransport = transport }()
	g, downloads := NewWithT(t), savedDownloads{}
	http.DefaultTransport = downloads
	for _, saved := range released.Stores(t) {
		maps.Copy(downloads, saved.Downloads)
		store := &teststore.Store{Dir: t.TempDir(), ClusterName: saved.Source.ClusterName}
		for key, content := range saved.Objects {
			check(store.Write(key, []byte(content)))
		}
		snapshot, err := bootstrap.Read(t.Context(), bootstrap.Source{
			StateStore: store.URL(), ClusterName: store.ClusterName,
			APIAddresses: saved.Source.APIAddresses, Nodeup: saved.Source.Nodeup, KubernetesReleaseURL: saved.Source.KubernetesReleaseURL,
		})
		g.Expect(err).NotTo(HaveOccurred(), saved.Name)
		for _, was := range saved.Nodes {
			name := saved.Name + "/" + was.Name
			group, err := snapshot.Group(t.Context(), was.Spec.InstanceGroup, was.Version)
			g.Expect(err).NotTo(HaveOccurred(), name)
			now, err := group.Describe(bootstrap.Request{
				Spec: was.Spec, FileContents: was.FileContents, Agent: &bootstrap.Agent{Binaries: was.Agent.Binaries, TrustedKeys: was.Agent.TrustedKeys},
			})
			g.Expect(err).NotTo(HaveOccurred(), name)
			nodes = append(nodes, redescribed{name, was, now})
		}
	}
	return nodes
}

func testDigests(t *testing.T, nodes []redescribed) {
	for _, n := range nodes {
		if n.now.Configuration.Digest != n.was.Digest {
			t.Errorf("%s: the digest has changed, so an upgrade of capkops would drift such nodes. The parts that differ: %v", n.name, changedParts(n.was, n.now))
		}
	}
}

func changedParts(was released.Node, now *bootstrap.Node) []string {
	parts, changed := map[string]json.RawMessage{"nodeupConfig": now.NodeupConfig}, maps.Clone(was.Parts)
	check(json.Unmarshal(must(json.Marshal(now.Configuration)), &parts))
	delete(parts, "digest")
	for key, value := range parts {
		if changed[key] = ""; was.Parts[key] == fmt.Sprintf("%.4x", sha256.Sum256(value)) {
			delete(changed, key)
		}
	}
	return slices.Sorted(maps.Keys(changed))
}

// A field that is empty in every fixture could still change the digest of a node that they do not
// cover. List a new field here only if it is empty for all that the release could be given.
var emptyForReleasedInputs []string

func testEveryFieldIsFilled(t *testing.T, nodes []redescribed) {
	filled := map[string]bool{}
	for _, n := range nodes {
		noteFields(filled, reflect.ValueOf(n.now.Configuration))
	}
	maps.DeleteFunc(filled, func(_ string, isFilled bool) bool { return isFilled })
	NewWithT(t).Expect(slices.Sorted(maps.Keys(filled))).To(ConsistOf(emptyForReleasedInputs))
}

func noteFields(filled map[string]bool, value reflect.Value) {
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Struct:
		for field, inner := range value.Fields() {
			name := value.Type().Name() + "." + field.Name
			filled[name] = filled[name] || !inner.IsZero()
			noteFields(filled, inner)
		}
	case reflect.Slice, reflect.Map:
		for _, item := range value.Seq2() {
			noteFields(filled, item)
		}
	}
}

// capkops diff compares a summary that the release wrote with one that this code writes. Any change
// of form would show there as a change to the node.
func testSummaries(t *testing.T, nodes []redescribed) {
	g, scheme, compared := NewWithT(t), runtime.NewScheme(), 0
	check(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme), bootstrapv1.AddToScheme(scheme))
	controlPlane := &controlplanev1.KopsManagedControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "prod", UID: "1"}}
	for _, n := range nodes {
		name, was, now := n.name, n.was, n.now
		if was.Summary == nil {
			continue
		}
		compared++
		g.Expect(summary.Name("prod", was.Digest)).To(Equal(was.Summary.Name), name)
		g.Expect(was.Summary.Annotations).To(HaveKeyWithValue(summary.Annotation, was.Digest), name)
		g.Expect(summary.Sections).To(ContainElements(slices.Collect(maps.Keys(was.Summary.Data))), name)

		keeper, written := summary.Keeper{Client: fake.NewClientBuilder().WithScheme(scheme).Build(), Clock: clock.RealClock{}}, &corev1.Secret{}
		g.Expect(keeper.Keep(t.Context(), "prod", controlPlane, summary.Input{Configuration: now.Configuration, NodeupConfig: now.NodeupConfig, Spec: was.Spec})).To(Succeed(), name)
		g.Expect(keeper.Client.Get(t.Context(), client.ObjectKeyFromObject(was.Summary), written)).To(Succeed(), name)
		written.ResourceVersion = ""
		// All that is new is the text of inline files.
		for _, file := range was.Spec.Files {
			text, kept := summary.Summary(written.Data).Text(path.Clean(file.Path))
			g.Expect(kept).To(Equal(file.ContentFrom == nil), name)
			g.Expect(string(text)).To(Equal(file.Content), name)
		}
		maps.DeleteFunc(written.Data, func(key string, _ []byte) bool { return strings.HasPrefix(key, "inline-file-") })
		g.Expect(cmp.Diff(was.Summary, written, cmp.Transformer("text", func(b []byte) string { return string(b) }))).To(BeEmpty(), name)
	}
	g.Expect(compared).To(BeNumerically(">", 0))
}
