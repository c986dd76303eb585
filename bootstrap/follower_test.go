package bootstrap_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

const mostRequestsAtRest = 10

func withGroups(dir string, groups int) *teststore.Store {
	store := must(teststore.Cloud(dir, "minimal-1.34"))
	for i := 1; i < groups; i++ {
		check(store.CopyGroup("nodes", fmt.Sprint("nodes-", i)))
	}
	return store
}

// front stands before a server, counts every request to it, and lets edit change each answer's body.
func front(t *testing.T, endpoint string, edit func([]byte) []byte) (address string, requests *atomic.Int64) {
	requests = &atomic.Int64{}
	proxy := &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			requests.Add(1)
			request.SetURL(must(url.Parse(endpoint)))
		},
		ModifyResponse: func(response *http.Response) error {
			body, err := io.ReadAll(response.Body)
			body = edit(body)
			response.Body = io.NopCloser(bytes.NewReader(body))
			response.Header.Set("Content-Length", strconv.Itoa(len(body)))
			return err
		},
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.URL, requests
}

// costAtRest reads a store, and returns the most requests that any of the next readings takes.
func costAtRest(t *testing.T, follower *bootstrap.Follower, from bootstrap.Source, requests func() int64) (most int64) {
	read := func() *bootstrap.Snapshot {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		return must(follower.Read(ctx, from))
	}
	first := read()
	for range 3 {
		before := requests()
		NewWithT(t).Expect(read() == first).To(BeTrue(), "the Snapshot is kept")
		most = max(most, requests()-before)
	}
	return most
}

func TestAStoreAtRestCostsAFewRequestsForAnyNumberOfGroups(t *testing.T) {
	root := t.TempDir()
	stores := map[int]*teststore.Store{}
	for _, groups := range []int{1, 20, 100} {
		stores[groups] = withGroups(filepath.Join(root, "state", fmt.Sprint(groups)), groups)
		check(stores[groups].Write("backups/etcd/main/etcd.backup.gz", nil))
	}
	server, withKey := overS3(t, &teststore.Store{Dir: filepath.Join(root, "state"), ClusterName: stores[1].ClusterName})
	server.SetFaultFunc(func(key string) teststore.Fault {
		if strings.HasPrefix("20/"+withKey.ClusterName+"/backups/etcd/main/etcd.backup.gz", key) {
			t.Errorf("the request for %q covers the backups", key)
		}
		return teststore.NoFault
	})
	ownS3(t, server)
	ownGCS(t, root)
	gcs, gcsRequests := front(t, "http://"+os.Getenv("STORAGE_EMULATOR_HOST"), bytes.Clone)
	t.Setenv("STORAGE_EMULATOR_HOST", gcs)

	for _, way := range []struct {
		name, scheme string
		from         bootstrap.Source
		requests     func() int64
	}{
		{"S3 with a key", "s3", withKey, server.Requests},
		{"S3 with the process's credentials", "s3", source(stores[1]), server.Requests},
		{"Cloud Storage", "gs", source(stores[1]), gcsRequests.Load},
	} {
		for groups := range stores {
			way.from.StateStore = fmt.Sprintf("%s://state/%d", way.scheme, groups)
			before := way.requests()
			follower := &bootstrap.Follower{}
			NewWithT(t).Expect(must(follower.Read(t.Context(), way.from)).Workers()).To(HaveLen(groups))
			whole, atRest := way.requests()-before, costAtRest(t, follower, way.from, way.requests)
			t.Logf("%s, %d worker groups: %d requests for a full read, %d at rest", way.name, groups, whole, atRest)
			NewWithT(t).Expect(atRest).To(And(BeNumerically(">", 0), BeNumerically("<=", mostRequestsAtRest)), way.name)
		}
	}
}

// outcome is all that a caller can learn from a reading.
func outcome(snapshot *bootstrap.Snapshot, err error) string {
	if err != nil {
		return err.Error()
	}
	launch, err := snapshot.Launch("nodes", nil)
	if err != nil {
		return snapshot.Digest() + err.Error()
	}
	return fmt.Sprint(snapshot.Digest(), launch.MaxSize)
}

var etag = regexp.MustCompile(`<ETag>.*?</ETag>`)

func TestAFollowerSeesEachChangeAtOnce(t *testing.T) {
	store := cloud(t, "minimal-1.34")
	server, withKey := overS3(t, store)
	ownS3(t, server)
	own, noETags := withKey, withKey
	own.S3, noETags.S3 = nil, new(*withKey.S3)
	noETags.S3.Endpoint, _ = front(t, server.Endpoint, func(body []byte) []byte { return etag.ReplaceAll(body, nil) })
	// This policy lets only the one directory be listed that a reading has always listed.
	narrowServer, narrow := overS3(t, store)
	narrowServer.SetFaultFunc(func(key string) teststore.Fault {
		if strings.HasSuffix(key, "/") && !strings.HasSuffix(key, "/instancegroup/") {
			return teststore.Forbid
		}
		return teststore.NoFault
	})
	sources := map[string]bootstrap.Source{"a key": withKey, "own credentials": own, "no ETags": noETags, "few listings": narrow, "a directory": source(store)}
	followers := map[string]*bootstrap.Follower{}
	for name := range sources {
		followers[name] = &bootstrap.Follower{}
	}
	write := func(object string, content []byte) func() error {
		return func() error { return store.Write(object, content) }
	}
	remove := func(object string) func() error { return func() error { return os.Remove(store.Path(object)) } }
	late, manifest := teststore.WorkerConfig("late"), "manifests/etcd/main-master-us-test-1a.yaml"

	last := ""
	for i, change := range []func() error{
		func() error { return nil },
		func() error { return store.Replace(nodesConfig, "logLevel: 2", "logLevel: 3") },
		func() error { return store.Replace(nodesConfig, "logLevel: 3", "logLevel: 2") },
		func() error { return store.Set("instancegroup/nodes", int64(9), "spec", "maxSize") },
		write("instancegroup/late", must(store.Read("instancegroup/nodes"))),
		write(late, []byte("{")),
		write(late, must(store.Read(nodesConfig))),
		remove(late),
		remove("instancegroup/late"),
		remove(manifest),
		write(manifest, []byte("kind: Pod")),
		write(teststore.DockerConfig, []byte(`{"Data":"e30="}`)),
		remove(teststore.DockerConfig),
		func() error { _, err := store.StageCA(); return err },
		func() error { return store.SetFileRepository("https://example.com") },
		remove(teststore.KopsVersion),
		write(teststore.KopsVersion, []byte("1.37.2")),
	} {
		g := NewWithT(t)
		check(change())
		want := outcome(bootstrap.Read(t.Context(), source(store)))
		g.Expect(want).NotTo(Equal(last), "change %d changes nothing", i)
		last = want
		for name, from := range sources {
			g.Expect(outcome(followers[name].Read(t.Context(), from))).To(Equal(outcome(bootstrap.Read(t.Context(), from))), "change %d, with %s", i, name)
		}
	}

	// Each object is then read once, and no denied listing is tried again.
	before := narrowServer.Requests()
	must(bootstrap.Read(t.Context(), narrow))
	twice := narrowServer.Requests() - before
	NewWithT(t).Expect(costAtRest(t, followers["few listings"], narrow, narrowServer.Requests)).To(BeNumerically("<=", twice/2))
}

func TestAFollowerSeesChangesInCloudStorage(t *testing.T) {
	g := NewWithT(t)
	root := t.TempDir()
	store := withGroups(filepath.Join(root, "state"), 3)
	ownGCS(t, root)
	from, follower := source(store), &bootstrap.Follower{}
	from.StateStore = "gs://state"
	upload := func(object string, content []byte) {
		address := "http://" + os.Getenv("STORAGE_EMULATOR_HOST") + "/upload/storage/v1/b/state/o?uploadType=media&name=" + store.ClusterName + "/" + object
		response, err := http.Post(address, "text/plain", bytes.NewReader(content))
		check(err)
		check(response.Body.Close(), store.Write(object, content))
		g.Expect(response.StatusCode).To(Equal(http.StatusOK))
	}
	must(follower.Read(t.Context(), from))
	config := must(store.Read(nodesConfig))
	for _, change := range []func(){
		func() { upload(nodesConfig, bytes.Replace(config, []byte("logLevel: 2"), []byte("logLevel: 3"), 1)) },
		func() { upload("instancegroup/late", must(store.Read("instancegroup/nodes"))) },
		func() { upload(teststore.WorkerConfig("late"), config) },
	} {
		change()
		g.Expect(outcome(follower.Read(t.Context(), from))).To(Equal(outcome(bootstrap.Read(t.Context(), source(store)))))
	}
}

// Whenever a write lands, the version that is remembered must not be taken for that of other content.
func TestAFollowerSeesAChangeThatLandsDuringARead(t *testing.T) {
	t.Parallel()
	store := cloud(t, "minimal-1.34")
	server, from := overS3(t, store)
	must((&bootstrap.Follower{}).Read(t.Context(), from))
	requests := server.Requests()
	// Earlier writes are found by the second reading of each object, which has a test of its own.
	for at := requests / 2; at <= requests; at++ {
		var seen atomic.Int64
		server.SetFaultFunc(func(string) teststore.Fault {
			if seen.Add(1) == at {
				check(store.Set(nodesConfig, at, "KubeletConfig", "maxPods"))
			}
			return teststore.NoFault
		})
		follower := &bootstrap.Follower{}
		must(follower.Read(t.Context(), from))
		NewWithT(t).Expect(outcome(follower.Read(t.Context(), from))).To(Equal(outcome(bootstrap.Read(t.Context(), from))), "request %d", at)
	}
}

// An ETag comes back with its content, so one that was listed beside other content would hide its return.
func TestAFollowerSeesAChangeThatWasUndoneDuringARead(t *testing.T) {
	t.Parallel()
	store := cloud(t, "minimal-1.34")
	server, from := overS3(t, store)
	original := must(store.Read(nodesConfig))
	changed := bytes.Replace(original, []byte("logLevel: 2"), []byte("logLevel: 3"), 1)
	var listed atomic.Bool
	server.SetFaultFunc(func(key string) teststore.Fault {
		if strings.HasSuffix(key, "/igconfig/") && !listed.Swap(true) {
			check(store.Write(nodesConfig, changed))
		} else if strings.HasSuffix(key, nodesConfig) {
			check(store.Write(nodesConfig, original))
		}
		return teststore.NoFault
	})
	follower := &bootstrap.Follower{}
	before := outcome(follower.Read(t.Context(), from))
	server.SetFault(teststore.NoFault)
	check(store.Write(nodesConfig, changed))
	NewWithT(t).Expect(outcome(follower.Read(t.Context(), from))).To(And(Not(Equal(before)), Equal(outcome(bootstrap.Read(t.Context(), from)))))
}

func TestAFollowerReportsFaultsAndRecovers(t *testing.T) {
	t.Parallel()
	g := NewWithT(t)
	server, from := overS3(t, withGroups(t.TempDir(), 3))
	follower := &bootstrap.Follower{}
	read := func() string { return outcome(follower.Read(t.Context(), from)) }
	only := func(suffix string, fault teststore.Fault) {
		server.SetFaultFunc(func(key string) teststore.Fault {
			if strings.HasSuffix(key, suffix) {
				return fault
			}
			return teststore.NoFault
		})
	}
	healthy := read()

	for fault, reason := range map[teststore.Fault]string{teststore.Forbid: bootstrapv1.StoreForbiddenReason, teststore.Truncate: bootstrapv1.StoreUnreachableReason} {
		server.SetFault(fault)
		g.Expect(follower.Read(t.Context(), from)).Error().To(beProblem(reason))
		server.SetFault(teststore.NoFault)
		g.Expect(read()).To(Equal(healthy))
	}
	server.SetFault(teststore.Hang)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	g.Expect(follower.Read(ctx, from)).Error().To(beProblem(bootstrapv1.StoreUnreachableReason, "did not answer in time"))

	only("/igconfig/", teststore.Truncate)
	g.Expect(read()).To(Equal(healthy), "a listing that fails is done without")
	server.SetFault(teststore.NoFault)
	g.Expect(costAtRest(t, follower, from, server.Requests)).To(BeNumerically("<=", mostRequestsAtRest))

	only(nodesConfig, teststore.Forbid)
	g.Eventually(read, time.Minute, time.Millisecond).Should(ContainSubstring("access is denied"))
	g.Expect(costAtRest(t, follower, from, server.Requests)).To(BeNumerically("<=", mostRequestsAtRest))
	server.SetFault(teststore.NoFault)
	g.Expect(read()).To(Equal(healthy))

	from.S3.AccessKeyID = "ANOTHER"
	g.Expect(follower.Read(t.Context(), from)).Error().To(beProblem(bootstrapv1.StoreForbiddenReason))
}

// kOps's client holds the bucket's region, which it would otherwise ask for at each reading.
func TestAFollowerKeepsItsClientUntilItsCredentialsFail(t *testing.T) {
	g := NewWithT(t)
	store := cloud(t, "minimal-1.34")
	first, from := overS3(t, store)
	second, _ := overS3(t, store)
	from.S3 = nil
	follower := &bootstrap.Follower{}
	ownS3(t, first)
	want := outcome(follower.Read(t.Context(), from))

	ownS3(t, second)
	g.Expect(outcome(follower.Read(t.Context(), from))).To(Equal(want))
	g.Expect(second.Requests()).To(BeZero())

	first.SetFault(teststore.Forbid)
	g.Expect(outcome(follower.Read(t.Context(), from))).To(Equal(want))
	g.Expect(second.Requests()).NotTo(BeZero())
}
