package bootstrap_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

type (
	spec = bootstrapv1.KopsConfigSpec
	// fields is a YAML document, with whatever it holds.
	fields = map[string]any
)

const (
	uninitialized = "node.cluster.x-k8s.io/uninitialized:NoSchedule"
	// lifecycleHook is the one field that pinning drops.
	lifecycleHook = "EnableLifecycleHook"
	// appliedID is the CA keypair of every case in kOps's module.
	appliedID = "6982820025135291416230495506"
)

var (
	served      = spec{ConfigSource: bootstrapv1.ConfigSourceServed}
	nodesConfig = teststore.WorkerConfig("nodes")
)

func TestMain(m *testing.M) {
	// The default URLs are public hosts, which a mistake in a test must not reach.
	http.DefaultTransport.(*http.Transport).Proxy = func(request *http.Request) (*url.URL, error) {
		if request.URL.Hostname() != "127.0.0.1" {
			panic("a test left loopback for " + request.URL.String())
		}
		return nil, nil
	}
	os.Exit(m.Run())
}

// must is for set-up that is not under test.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

func cloud(t testing.TB, name string) *teststore.Store {
	return must(teststore.Cloud(t.TempDir(), name))
}

// storeOn is a minimal cluster's store that names the given cloud provider.
func storeOn(t testing.TB, provider string) *teststore.Store {
	store := cloud(t, "minimal-1.34")
	check(
		store.Set(teststore.CompletedSpec, provider, "spec", "cloudProvider"),
		store.Set(teststore.CompletedSpec, fields{}, "spec", "cloudConfig"),
		store.Set(teststore.CompletedSpec, nil, "spec", "nodeTerminationHandler"),
	)
	if provider == "openstack" {
		check(store.Set(teststore.CompletedSpec, true, "spec", "cloudConfig", "openstack", "insecureSkipVerify"))
	}
	return store
}

func releases(t testing.TB) *teststore.Releases {
	server := teststore.NewReleases()
	t.Cleanup(server.Close)
	return server
}

func metal(t testing.TB, options teststore.MetalOptions) *teststore.MetalStore {
	if options.Releases == nil {
		options.Releases = releases(t)
	}
	return must(teststore.Metal(t.Context(), t.TempDir(), options))
}

func source(store *teststore.Store) bootstrap.Source {
	return bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName, Nodeup: teststore.NodeupDigests()}
}

func overS3(t testing.TB, store *teststore.Store) (*teststore.S3, bootstrap.Source) {
	server := teststore.NewS3(store.Dir)
	t.Cleanup(server.Close)
	from := source(store)
	from.StateStore = server.URL
	from.S3 = &bootstrap.S3Credentials{AccessKeyID: teststore.AccessKeyID, SecretAccessKey: teststore.SecretAccessKey, Endpoint: server.Endpoint}
	return server, from
}

func tryRender(t testing.TB, from bootstrap.Source, version string, request bootstrap.Request) (*bootstrap.Node, error) {
	snapshot, err := bootstrap.Read(t.Context(), from)
	if err != nil {
		return nil, err
	}
	group, err := snapshot.Group(t.Context(), request.Spec.InstanceGroup, version)
	if err != nil {
		return nil, err
	}
	return group.Render(request)
}

func render(t testing.TB, from bootstrap.Source, version string, config spec) *bootstrap.Node {
	t.Helper()
	rendered, err := tryRender(t, from, version, bootstrap.Request{Spec: config})
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return rendered
}

func failure(t testing.TB, from bootstrap.Source, version string, config spec) error {
	_, err := tryRender(t, from, version, bootstrap.Request{Spec: config})
	return err
}

func onlyGroup(t testing.TB, from bootstrap.Source) *bootstrap.Group {
	return must(must(bootstrap.Read(t.Context(), from)).Group(t.Context(), "", ""))
}

// beProblem matches a *bootstrap.Error with a reason, whose message holds every phrase.
func beProblem(reason string, phrases ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Reason", reason)}
	for _, phrase := range phrases {
		matchers = append(matchers, HaveField("Message", ContainSubstring(phrase)))
	}
	return WithTransform(func(err error) (bootstrap.Error, error) {
		if problem, ok := errors.AsType[*bootstrap.Error](err); ok {
			return *problem, nil
		}
		return bootstrap.Error{}, fmt.Errorf("want a %s problem, got: %w", reason, err)
	}, And(matchers...))
}

func parse(content []byte) fields {
	var parsed fields
	check(yaml.Unmarshal(content, &parsed))
	return parsed
}

func kubelet(config []byte) fields { return parse(config)["KubeletConfig"].(fields) }

// unpin takes from a pinned configuration all that pinning may add, and fails if any is missing.
func unpin(g Gomega, content []byte) fields {
	config := parse(content)
	g.Expect(config["CAs"]).To(HaveKeyWithValue("kubernetes-ca", HavePrefix("-----BEGIN CERTIFICATE-----")))
	g.Expect(config["configStore"]).To(And(HaveKeyWithValue("keypairs", HavePrefix("file:///")), HaveKeyWithValue("secrets", HavePrefix("file:///"))))
	settings := config["KubeletConfig"].(fields)
	g.Expect(settings["taints"]).To(ContainElement(uninitialized))
	var others []any
	for _, taint := range settings["taints"].([]any) {
		if taint != uninitialized {
			others = append(others, taint)
		}
	}
	if settings["taints"] = others; others == nil {
		delete(settings, "taints")
	}
	delete(config["CAs"].(fields), "kubernetes-ca")
	delete(config, "configStore")
	return config
}

func workerGroups(store *teststore.Store) []string {
	var names []string
	for _, entry := range must(os.ReadDir(store.Path("igconfig/node"))) {
		names = append(names, entry.Name())
	}
	return names
}

// withoutCR gives user data as kOps's tests store it.
func withoutCR(data []byte) string { return strings.ReplaceAll(string(data), "\r", "") }
