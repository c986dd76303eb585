package fetch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

func artifact(urls ...string) node.Artifact {
	return node.Artifact{URLs: urls, SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("content")))}
}

// serve returns a server that is both mirror and proxy, and a fetcher that can reach nothing else.
func serve(t *testing.T, proxied bool) (string, Fetcher) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/good":
			fmt.Fprint(w, "content")
		case "/wrong":
			fmt.Fprint(w, "other")
		case "/stalled":
			fmt.Fprint(w, "con")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	variables := []node.Variable{{Name: "NO_PROXY", Value: "*"}}
	if proxied {
		variables = []node.Variable{{Name: "http_proxy", Value: server.URL}, {Name: "no_proxy", Value: "direct.invalid"}}
	}
	transport := NewTransport(variables)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != server.Listener.Addr().String() {
			return nil, fmt.Errorf("would dial %s", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return server.URL, Fetcher{Disk: host.Disk{Root: t.TempDir()}, Transport: transport, Stall: time.Second}
}

func TestBadMirrorsFallThrough(t *testing.T) {
	g := NewWithT(t)
	url, f := serve(t, false)
	g.Expect(f.Fetch(t.Context(), artifact("s3://bucket/a", url+"/absent", url+"/wrong", url+"/stalled", url+"/good"), "/file", nil)).To(Succeed())
	g.Expect(f.Disk.Read("/file")).To(BeEquivalentTo("content"))
}

func TestFailureNamesEachMirrorAndLeavesNothing(t *testing.T) {
	g := NewWithT(t)
	url, f := serve(t, false)
	g.Expect(f.Fetch(t.Context(), artifact(url+"/absent", url+"/wrong"), "/file", nil)).
		To(MatchError(And(ContainSubstring("/absent (404 Not Found)"), ContainSubstring("/wrong (its SHA-256 is"))))
	g.Expect(f.Disk.Glob("/*")).To(BeEmpty())
}

func TestProxy(t *testing.T) {
	g := NewWithT(t)
	_, f := serve(t, true)
	g.Expect(f.Fetch(t.Context(), artifact("http://mirror.invalid/good"), "/a", nil)).To(Succeed())
	g.Expect(f.Fetch(t.Context(), artifact("http://direct.invalid/good"), "/b", nil)).To(MatchError(ContainSubstring("would dial direct.invalid")))
}

func TestLocalFileCountsOnlyWithTheRightDigest(t *testing.T) {
	g := NewWithT(t)
	_, f := serve(t, false)
	g.Expect(f.Disk.Write("/damaged", []byte("con"), host.Mode(0o644))).To(Succeed())
	g.Expect(f.Disk.Write("/intact", []byte("content"), host.Mode(0o644))).To(Succeed())
	g.Expect(f.Fetch(t.Context(), artifact("gs://bucket/a"), "/file", []string{"/damaged"})).To(MatchError(ErrNoHTTPMirror))
	g.Expect(f.Fetch(t.Context(), artifact("gs://bucket/a"), "/file", []string{"/damaged", "/intact"})).To(Succeed())
	g.Expect(f.Disk.Read("/file")).To(BeEquivalentTo("content"))
}
