package maintenancetest

import (
	"bufio"
	"bytes"
	"maps"
	"net/http"
	"net/http/httputil"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/test/testenv"
)

// readCache repeats an API server's answer to a read until a write may have changed it. Unlike an informer it
// is never stale. Without it, a fixture spends most of its time on reads that the manager has in its cache.
type readCache struct {
	server  *testenv.APIServer
	mutex   sync.Mutex
	answers map[read][]byte
}

type read struct {
	by                          *cachingTransport
	resource, name, url, accept string
}

// newReadCache replaces the server's administrator with one whose writes it sees.
func newReadCache(server *testenv.APIServer) (cache *readCache, err error) {
	cache = &readCache{server: server, answers: map[read][]byte{}}
	server.Client, err = cache.connect(server.Config, false)
	return cache, err
}

func (c *readCache) client(config *rest.Config) (client.WithWatch, error) {
	return c.connect(config, true)
}

func (c *readCache) connect(config *rest.Config, cachesReads bool) (client.WithWatch, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return &cachingTransport{readCache: c, next: next, cachesReads: cachesReads}
	})
	return client.NewWithWatch(config, client.Options{Scheme: c.server.Scheme})
}

type cachingTransport struct {
	*readCache
	next        http.RoundTripper
	cachesReads bool
}

var requests = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func (t *cachingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	info, err := requests.NewRequestInfo(r)
	if err != nil {
		return nil, err
	}
	if r.Method == http.MethodGet && (!t.cachesReads || info.Verb == "watch") {
		return t.next.RoundTrip(r)
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	switch {
	case r.Method == http.MethodGet:
		return t.answer(read{by: t, resource: info.Resource, name: info.Name, url: r.URL.String(), accept: r.Header.Get("Accept")}, r)
	case info.APIGroup == rbacv1.GroupName || (r.Method == http.MethodPost && info.Subresource != ""):
		// Permissions, and an eviction, change more than the resource that the request names.
		clear(t.answers)
	default:
		maps.DeleteFunc(t.answers, func(key read, _ []byte) bool {
			return key.resource == info.Resource && (key.name == info.Name || key.name == "" || info.Name == "")
		})
	}
	return t.next.RoundTrip(r)
}

func (t *cachingTransport) answer(key read, r *http.Request) (*http.Response, error) {
	if _, known := t.answers[key]; !known {
		response, err := t.next.RoundTrip(r)
		if err != nil || (response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNotFound) {
			return response, err
		}
		defer response.Body.Close()
		answer, err := httputil.DumpResponse(response, true)
		if err != nil {
			return nil, err
		}
		t.answers[key] = answer
	}
	return http.ReadResponse(bufio.NewReader(bytes.NewReader(t.answers[key])), r)
}
