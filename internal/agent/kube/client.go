// Package kube talks to the API server as the kubelet, about the kubelet's own Node.
//
// It declares the few fields that it reads, because client-go's typed clients would link every
// API group and take the agent past its size.
package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/capkops/capkops/internal/version"
	"github.com/capkops/capkops/internal/yamlinput"
)

const requestTimeout = 10 * time.Second

// Client follows a kubeconfig file: each request uses the certificate, CA and server that it holds then.
type Client struct {
	Kubeconfig string

	mu      sync.Mutex
	current *session
}

// session is the use of one version of the kubeconfig.
type session struct {
	kubeconfig []byte
	server     string
	nodeName   string
	transport  *http.Transport
	// replaced is closed once the file has changed.
	replaced chan struct{}
}

// Reload notices a changed kubeconfig, and then ends the watch that uses the old one.
func (c *Client) Reload() error {
	_, err := c.session()
	return err
}

func (c *Client) session() (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	content, err := os.ReadFile(c.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("reading the kubelet's credential: %w", err)
	}
	if c.current != nil && bytes.Equal(content, c.current.kubeconfig) {
		return c.current, nil
	}
	s, err := newSession(content)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", c.Kubeconfig, err)
	}
	if c.current != nil {
		close(c.current.replaced)
		c.current.transport.CloseIdleConnections()
	}
	c.current = s
	return s, nil
}

func newSession(kubeconfig []byte) (*session, error) {
	config, err := yamlinput.RESTConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	certificates, err := cert.ParseCertsPEM(config.CertData)
	if err != nil {
		return nil, err
	}
	name, ok := strings.CutPrefix(certificates[0].Subject.CommonName, "system:node:")
	if !ok {
		return nil, fmt.Errorf("the certificate is for %q, which is not a node", name)
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	return &session{
		kubeconfig: kubeconfig,
		server:     strings.TrimSuffix(config.Host, "/"),
		nodeName:   name,
		replaced:   make(chan struct{}),
		transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			TLSClientConfig:     tlsConfig,
			TLSHandshakeTimeout: requestTimeout,
			IdleConnTimeout:     time.Minute,
			ForceAttemptHTTP2:   true,
			// Pings find a connection that died in silence, on which a watch would wait in vain.
			HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second, PingTimeout: 10 * time.Second},
		},
	}, nil
}

func (s *session) nodePath() string { return "/api/v1/nodes/" + url.PathEscape(s.nodeName) }

// open sends a GET, or a PATCH if there is a patch.
func (s *session) open(ctx context.Context, path string, patch []byte) (io.ReadCloser, error) {
	method := http.MethodGet
	if patch != nil {
		method = http.MethodPatch
	}
	request, err := http.NewRequestWithContext(ctx, method, s.server+path, bytes.NewReader(patch))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "capkops-agent/"+version.Version)
	if patch != nil {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("reaching the API server: %w", err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&status) != nil || status.Message == "" {
		status.Message = response.Status
	}
	return nil, errors.New("the API server answered: " + status.Message)
}

func call[T any](ctx context.Context, c *Client, path func(*session) string, patch []byte) (*T, error) {
	s, err := c.session()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := s.open(ctx, path(s), patch)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var object T
	if err := json.NewDecoder(body).Decode(&object); err != nil {
		return nil, fmt.Errorf("reading the API server's answer: %w", err)
	}
	return &object, nil
}
