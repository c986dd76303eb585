package bootstrap_test

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestCleanStoreURL(t *testing.T) {
	g := NewWithT(t)
	g.Expect(bootstrap.CleanStoreURL(" S3://bucket//a/b/\r\n")).To(Equal("s3://bucket/a/b"))
	for raw, want := range map[string]string{
		"s3://bucket/": "s3://bucket", "/srv/state/": "file:///srv/state",
		"file:///srv//state": "file:///srv/state", "gs://b/p": "gs://b/p", "azureblob://account/container/": "azureblob://account/container",
		"do://b": "do://b", "hos://b": "hos://b", "scw://b": "scw://b", "linode://b": "linode://b", "swift://b": "swift://b",
	} {
		g.Expect(bootstrap.CleanStoreURL(raw)).To(Equal(want))
	}
	for _, raw := range []string{
		"", "bucket", "file://relative", "/srv/../etc", "s3://b/a/../other", "s3://b/./a", "s3://b/%2e%2e/other", `s3://b/a\..`, "s3:///a",
		"s3://key:hunter2@b", "s3://b:9000", "s3://b/a?x", "s3://b/a#x", "s3://b/a\nb", "https://example.com", "memfs://tests", "k8s://cluster",
	} {
		_, err := bootstrap.CleanStoreURL(raw)
		g.Expect(err).To(beProblem(bootstrapv1.InvalidSourceReason, "s3://bucket/prefix"), raw)
		g.Expect(err.Error()).NotTo(ContainSubstring("hunter2"))
	}
}

// ownS3 gives the process the credentials of a server, as kops takes them.
func ownS3(t *testing.T, server *teststore.S3) {
	t.Setenv("S3_ENDPOINT", server.Endpoint)
	t.Setenv("S3_ACCESS_KEY_ID", teststore.AccessKeyID)
	t.Setenv("S3_SECRET_ACCESS_KEY", teststore.SecretAccessKey)
}

func TestEveryWayToAStoreGivesTheSameNode(t *testing.T) {
	g := NewWithT(t)
	root := t.TempDir()
	store := must(teststore.Cloud(filepath.Join(root, "team", "a"), "minimal-1.34"))
	want := render(t, source(store), "", spec{})
	server, from := overS3(t, &teststore.Store{Dir: root, ClusterName: store.ClusterName})

	from.StateStore = server.URL + "/team/a/"
	from.S3.SecretAccessKey += "\n"
	g.Expect(render(t, from, "", spec{})).To(Equal(want))

	ownS3(t, server)
	from.S3 = nil
	for _, location := range []string{"s3://state/team/a", "do://state/team/a", "hos://state/team/a", "scw://state/team/a", "linode://state/team/a", store.Dir + "/"} {
		from.StateStore = location
		g.Expect(render(t, from, "", spec{})).To(Equal(want), location)
	}
	from.StateStore, from.ClusterName = "s3://state/team/a", "other.example.com"
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.KopsClusterNotFoundReason, "it has minimal.example.com"))
	server.SetFault(teststore.Forbid)
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.StoreForbiddenReason, "access is denied"))
}

func TestAGivenKeyNeverFallsBackToTheProcesssOwn(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	server, from := overS3(t, store)
	ownS3(t, server)
	t.Setenv("AWS_ACCESS_KEY_ID", teststore.AccessKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", teststore.SecretAccessKey)

	from.S3.AccessKeyID = "ANOTHER"
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.StoreForbiddenReason))
	from.S3.AccessKeyID = ""
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.InvalidSourceReason, "accessKeyID"))
	from.S3.AccessKeyID, from.StateStore = teststore.AccessKeyID, store.URL()
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.InvalidSourceReason, "only s3://"))

	from.StateStore, from.Nodeup = server.URL, nil
	check(store.SetFileRepository("s3://state/neighbor"))
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.DigestUnavailableReason, "only http and https"))
}

func TestTheBucketsRegionIsFollowed(t *testing.T) {
	server, from := overS3(t, cloud(t, "minimal-1.34"))
	bucket := httputil.NewSingleHostReverseProxy(must(url.Parse(server.Endpoint)))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !strings.Contains(request.Header.Get("Authorization"), "/eu-west-1/") {
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		bucket.ServeHTTP(w, request)
	}))
	defer front.Close()
	from.S3.Endpoint = front.URL
	NewWithT(t).Expect(failure(t, from, "", spec{})).To(Succeed())
}

func TestStoreFaultsAreNamedAlikeEachTimeAndClear(t *testing.T) {
	t.Parallel()
	store := cloud(t, "minimal-1.34")
	for _, test := range []struct {
		fault         teststore.Fault
		reason, cause string
	}{
		{teststore.Fail, bootstrapv1.StoreUnreachableReason, "error of its own"},
		{teststore.Forbid, bootstrapv1.StoreForbiddenReason, "access is denied"},
		{teststore.Throttle, bootstrapv1.StoreUnreachableReason, "throttling"},
		{teststore.Truncate, bootstrapv1.StoreUnreachableReason, "cut short"},
	} {
		t.Run(test.cause, func(t *testing.T) {
			t.Parallel()
			g := NewWithT(t)
			server, from := overS3(t, store)
			server.SetFault(test.fault)
			first := failure(t, from, "", spec{})
			g.Expect(first).To(beProblem(test.reason, "s3://state", test.cause))
			g.Expect(failure(t, from, "", spec{})).To(Equal(first))
			server.SetFault(teststore.NoFault)
			g.Expect(failure(t, from, "", spec{})).To(Succeed())
			server.Close()
			g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.StoreUnreachableReason, "refused"))
		})
	}
}

func TestReadReturnsWhenTheStoreHangs(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	server, overHTTP := overS3(t, store)
	server.SetFault(teststore.Hang)
	// Opening a pipe that has no writer blocks, as a file on a dead mount does.
	pipe := store.Path(teststore.KopsVersion)
	check(os.Remove(pipe), syscall.Mkfifo(pipe, 0o600))
	defer func() { check(must(os.OpenFile(pipe, os.O_RDWR, 0)).Close()) }()

	for _, from := range []bootstrap.Source{overHTTP, source(store)} {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := bootstrap.Read(ctx, from)
		cancel()
		g.Expect(err).To(beProblem(bootstrapv1.StoreUnreachableReason, "did not answer in time"))
	}
}

func TestAStoreThatChangesWhileItIsRead(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	server, from := overS3(t, store)
	var changes, left atomic.Int32
	// kops applies a new patch of itself after the version is read, and before the group is.
	server.SetFaultFunc(func(key string) teststore.Fault {
		if strings.HasSuffix(key, nodesConfig) && left.Add(-1) >= 0 {
			patch := changes.Add(1)
			check(store.Write(teststore.KopsVersion, fmt.Appendf(nil, "1.37.%d", patch)), store.Set(nodesConfig, int64(patch), "KubeletConfig", "maxPods"))
		}
		return teststore.NoFault
	})

	left.Store(1)
	node := render(t, from, "", spec{})
	g.Expect(node.Configuration.KopsVersion).To(Equal("1.37.1"))
	g.Expect(kubelet(node.NodeupConfig)).To(HaveKeyWithValue("maxPods", 1.0))

	left.Store(100)
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.StoreChangingReason, "kops"))
}

func TestOnlyReadTouchesTheStore(t *testing.T) {
	server, from := overS3(t, cloud(t, "minimal-1.34"))
	snapshot := must(bootstrap.Read(t.Context(), from))
	before := server.Requests()
	must(must(snapshot.Group(t.Context(), "", "1.33.0")).Render(bootstrap.Request{}))
	NewWithT(t).Expect(server.Requests()).To(Equal(before))
}

func TestStoresAsPeopleSaveThem(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "complex")
	want := render(t, source(store), "", spec{})
	check(store.Write(teststore.KopsVersion, []byte("v1.37.0-beta.1\n")))
	check(fs.WalkDir(os.DirFS(store.Path("")), ".", func(object string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return store.Write(object, append([]byte("\uFEFF"), bytes.ReplaceAll(must(store.Read(object)), []byte("\n"), []byte("\r\n"))...))
	}))
	check(store.Write("instancegroup/.DS_Store", []byte{0}), store.Write("instancegroup/nodes~", []byte("x")))
	g.Expect(render(t, source(store), "", spec{})).To(Equal(want))
	// nodeup checks the hash against the bytes that kops-controller sends, whatever their line ends.
	g.Expect(render(t, source(store), "", served).NodeupConfig).To(Equal(must(store.Read(nodesConfig))))
}

func TestDigestFollowsWhatIsApplied(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	from := source(store)
	digest := func() string { return must(bootstrap.Read(t.Context(), from)).Digest() }
	last, node := digest(), render(t, from, "", spec{})

	check(
		store.Set("config", "1.35.0", "spec", "kubernetesVersion"),
		store.Set("instancegroup/nodes", []any{"edited=yes:NoSchedule"}, "spec", "taints"),
		store.Set("instancegroup/nodes", "yes", "spec", "nodeLabels", "edited"),
		store.Set("instancegroup/nodes", int64(9), "spec", "maxSize"),
	)
	g.Expect(digest()).To(Equal(last))
	g.Expect(render(t, from, "", spec{})).To(Equal(node))

	for name, change := range map[string]func() error{
		"configuration": func() error { return store.Set(nodesConfig, int64(7), "KubeletConfig", "maxPods") },
		"kOps":          func() error { return store.Write(teststore.KopsVersion, []byte("1.37.2")) },
		"cluster": func() error {
			return store.Set(teststore.CompletedSpec, "proxy", "spec", "egressProxy", "httpProxy", "host")
		},
		"keyset":       func() error { _, err := store.StageCA(); return err },
		"dockerconfig": func() error { return store.Write(teststore.DockerConfig, []byte(`{"Data":"e30="}`)) },
		"compression":  func() error { return store.Set("instancegroup/nodes", true, "spec", "compressUserData") },
		"addresses":    func() error { from.APIAddresses = []string{"10.0.0.1"}; return nil },
		"nodeup":       func() error { from.Nodeup = nil; return nil },
	} {
		check(change())
		g.Expect(digest()).NotTo(Equal(last), name)
		last = digest()
	}
}
