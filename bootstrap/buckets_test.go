package bootstrap_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

// ownGCS points the process at a fake-gcs-server that has a bucket for each directory in root.
func ownGCS(t *testing.T, root string) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().(*net.TCPAddr)
	check(listener.Close())
	server := exec.CommandContext(t.Context(), "fake-gcs-server", "-scheme=http", "-backend=memory", "-data="+root,
		"-host=127.0.0.1", fmt.Sprint("-port=", address.Port), "-public-host="+address.String())
	g := NewWithT(t)
	g.Expect(server.Start()).To(Succeed(), "make test builds it into bin/tools")
	t.Cleanup(func() { _ = server.Wait() }) // The end of the test has killed it.
	g.Eventually(http.Get, time.Minute, 50*time.Millisecond).WithArguments("http://" + address.String() + "/_internal/healthcheck").
		Should(HaveHTTPStatus(http.StatusOK))
	t.Setenv("STORAGE_EMULATOR_HOST", address.String())

	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		t.Errorf("the metadata server was asked for %s", request.URL)
		w.WriteHeader(http.StatusNotFound)
	}))
	t.Cleanup(metadata.Close)
	t.Setenv("GCE_METADATA_HOST", metadata.Listener.Addr().String())
}

// ownSwift points the process at a Keystone and a Swift whose only container, state, is empty.
func ownSwift(t *testing.T) {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v3/auth/tokens", func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("X-Subject-Token", "token")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": {"catalog": [{"type": "object-store", "endpoints": [{"interface": "public", "region": "here", "url": "http://%s/v1/team"}]}]}}`, request.Host)
	})
	routes.HandleFunc("GET /v1/team/state", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{"OS_AUTH_URL": server.URL + "/v3", "OS_USERID": "user", "OS_PASSWORD": "password", "OS_REGION_NAME": "here"} {
		t.Setenv(name, value)
	}
}

func TestAGCSStoreGivesTheSameNodeAsOneOnDisk(t *testing.T) {
	g := NewWithT(t)
	root := t.TempDir()
	stores := map[string]*teststore.Store{
		"gs://state":         must(teststore.Cloud(filepath.Join(root, "state"), "minimal_gce")),
		"gs://shared/team/a": must(teststore.Cloud(filepath.Join(root, "shared", "team", "a"), "minimal_gce")),
	}
	ownGCS(t, root)
	for location, store := range stores {
		onDisk, from := source(store), source(store)
		from.StateStore = location
		g.Expect(must(bootstrap.Read(t.Context(), from)).Digest()).To(Equal(must(bootstrap.Read(t.Context(), onDisk)).Digest()), location)
		for _, config := range []spec{{}, served} {
			g.Expect(render(t, from, "", config)).To(Equal(render(t, onDisk, "", config)), location)
		}
		from.ClusterName = "other.example.com"
		g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.KopsClusterNotFoundReason, location, "it has minimal-gce.example.com"))
	}
}

func TestAMistypedBucketIsNotAMissingCluster(t *testing.T) {
	root := t.TempDir()
	store := must(teststore.Cloud(filepath.Join(root, "state"), "minimal-1.34"))
	server, withKey := overS3(t, store)
	ownS3(t, server)
	ownGCS(t, root)
	ownSwift(t)

	expect := func(t *testing.T, from bootstrap.Source, scheme string) {
		g := NewWithT(t)
		for _, location := range []string{"://staet", "://staet/team"} {
			from.StateStore = scheme + location
			g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.StoreUnreachableReason,
				"cannot read "+from.StateStore+": the bucket does not exist; correct the store's URL"))
		}
		from.StateStore = scheme + "://state/taem"
		g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.KopsClusterNotFoundReason, "it has none"))
	}
	t.Run("s3 with a key", func(t *testing.T) { expect(t, withKey, "s3") })
	for _, scheme := range []string{"s3", "do", "hos", "linode", "scw", "gs", "swift"} {
		t.Run(scheme, func(t *testing.T) { expect(t, source(store), scheme) })
	}
}
