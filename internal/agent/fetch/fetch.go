// Package fetch downloads artifacts from their mirrors and checks their digests.
package fetch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	rounds = 3
	// maxSize keeps a mirror that never stops sending from filling the disk.
	maxSize = 4 << 30
)

// ErrNoHTTPMirror means that every mirror needs a cloud's client and credentials, which the agent lacks.
var ErrNoHTTPMirror = errors.New("the agent downloads only over HTTP and HTTPS")

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// ValidDigest reports whether an artifact's digest is a SHA-256 in lower-case hex, and so safe in a path.
func ValidDigest(artifact node.Artifact) bool { return sha256Pattern.MatchString(artifact.SHA256) }

// StagedPath is where a run keeps an artifact that it has downloaded.
func StagedPath(artifact node.Artifact) string { return host.StagingDir + "/" + artifact.SHA256 }

// Fetcher downloads artifacts.
type Fetcher struct {
	Disk      host.Disk
	Transport *http.Transport
	// Stall is how long a mirror may send nothing. Pause is the wait before the mirrors are tried again.
	Stall, Pause time.Duration
}

// NewTransport returns a transport that uses the proxy which the variables name, or else the process's.
func NewTransport(variables []node.Variable) *http.Transport {
	config := httpproxy.FromEnvironment()
	for _, v := range variables {
		switch strings.ToLower(v.Name) {
		case "http_proxy":
			config.HTTPProxy = v.Value
		case "https_proxy":
			config.HTTPSProxy = v.Value
		case "no_proxy":
			config.NoProxy = v.Value
		}
	}
	proxy := config.ProxyFunc()
	return &http.Transport{
		Proxy: func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
		// The digest is that of the bytes as stored, whatever Content-Encoding the mirror claims.
		DisableCompression: true,
		DisableKeepAlives:  true,
	}
}

// Fetch puts the artifact at path. A file there, or among the candidates, that has its digest saves the download.
func (f Fetcher) Fetch(ctx context.Context, artifact node.Artifact, path string, candidates []string) error {
	for _, candidate := range append([]string{path}, candidates...) {
		if digest, err := f.Disk.Digest(candidate); err == nil && digest == artifact.SHA256 {
			if candidate == path {
				return nil
			}
			return f.Disk.Link(candidate, path)
		}
	}
	mirrors := slices.DeleteFunc(slices.Clone(artifact.URLs), func(mirror string) bool {
		return !strings.HasPrefix(mirror, "http://") && !strings.HasPrefix(mirror, "https://")
	})
	if len(mirrors) == 0 {
		return fmt.Errorf("%s: %w", strings.Join(artifact.URLs, ", "), ErrNoHTTPMirror)
	}
	for round := 1; ; round++ {
		var failures []string
		for _, mirror := range mirrors {
			err := f.Disk.Fill(path, host.Mode(0o644), func(w io.Writer) error { return f.download(ctx, mirror, artifact.SHA256, w) })
			if err == nil || errors.Is(err, syscall.ENOSPC) {
				return err
			}
			failures = append(failures, fmt.Sprintf("%s (%v)", mirror, errors.Unwrap(err)))
		}
		if round == rounds {
			return fmt.Errorf("no mirror served the file: %s", strings.Join(failures, ", "))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(f.Pause):
		}
	}
}

func (f Fetcher) download(ctx context.Context, mirror, want string, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(f.Stall, func() { cancel(fmt.Errorf("nothing came for %s", f.Stall)) })
	defer stalled.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, mirror, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: f.Transport}).Do(request)
	if err != nil {
		return errors.Unwrap(err) // The wrapper repeats the URL.
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	hash := sha256.New()
	alive := progress(func() { stalled.Reset(f.Stall) })
	if _, err := io.Copy(io.MultiWriter(w, hash, alive), io.LimitReader(response.Body, maxSize)); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("its SHA-256 is %s, not %s", got, want)
	}
	return nil
}

type progress func()

func (p progress) Write(b []byte) (int, error) {
	p()
	return len(b), nil
}
