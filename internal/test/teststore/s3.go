package teststore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// The bucket of an S3 server, and the only key that opens it. Signatures are not checked.
const (
	Bucket          = "state"
	AccessKeyID     = "AKIDTESTSTORE"
	SecretAccessKey = "teststore-secret-access-key"
)

// Fault is a way for an S3 server to misbehave.
type Fault int

const (
	// NoFault serves the store.
	NoFault Fault = iota
	// Hang answers nothing until the fault is changed or the client leaves.
	Hang
	// Fail answers 500.
	Fail
	// Forbid answers 403.
	Forbid
	// Throttle answers 503 SlowDown.
	Throttle
	// Truncate breaks off each answer halfway.
	Truncate
)

// S3 serves a directory, as it is at each request, as a read-only bucket.
type S3 struct {
	// URL is the state store's URL, and Endpoint the server's.
	URL, Endpoint string

	dir      fs.FS
	server   *httptest.Server
	requests atomic.Int64

	mutex   sync.Mutex
	fault   func(key string) Fault
	changed chan struct{}
}

// NewS3 starts a server on loopback for the store in dir.
func NewS3(dir string) *S3 {
	s := &S3{URL: "s3://" + Bucket, dir: os.DirFS(dir), changed: make(chan struct{})}
	s.SetFault(NoFault)
	s.server = httptest.NewServer(http.HandlerFunc(s.serve))
	s.Endpoint = s.server.URL
	return s
}

// Close stops the server.
func (s *S3) Close() {
	s.SetFault(Fail)
	s.server.Close()
}

// Requests counts the requests so far.
func (s *S3) Requests() int64 { return s.requests.Load() }

// SetFault applies a fault to every request, those that hang included.
func (s *S3) SetFault(fault Fault) { s.SetFaultFunc(func(string) Fault { return fault }) }

// SetFaultFunc has choose called, before each answer, with the object's key or the listing's prefix.
func (s *S3) SetFaultFunc(choose func(key string) Fault) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	close(s.changed)
	s.fault, s.changed = choose, make(chan struct{})
}

func (s *S3) faultFor(request *http.Request, key string) Fault {
	for {
		s.mutex.Lock()
		choose, changed := s.fault, s.changed
		s.mutex.Unlock()
		if fault := choose(key); fault != Hang {
			return fault
		}
		select {
		case <-changed:
		case <-request.Context().Done():
			return Fail
		}
	}
}

func (s *S3) serve(w http.ResponseWriter, request *http.Request) {
	s.requests.Add(1)
	key := strings.TrimPrefix(strings.TrimPrefix(request.URL.Path, "/"+Bucket), "/") + request.URL.Query().Get("prefix")
	fault := s.faultFor(request, key)
	known := strings.Contains(request.Header.Get("Authorization"), "Credential="+AccessKeyID+"/")
	switch {
	case fault == Forbid || !known || request.Method != http.MethodGet:
		s.refuse(w, http.StatusForbidden, "AccessDenied")
	case fault == Fail:
		s.refuse(w, http.StatusInternalServerError, "InternalError")
	case fault == Throttle:
		s.refuse(w, http.StatusServiceUnavailable, "SlowDown")
	case fault == Truncate:
		whole := httptest.NewRecorder()
		s.answer(whole, request, key)
		maps.Copy(w.Header(), whole.Header())
		w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()))
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
	default:
		s.answer(w, request, key)
	}
}

// refuse gives each error a request ID of its own, as S3 does.
func (s *S3) refuse(w http.ResponseWriter, status int, code string) {
	id := fmt.Sprintf("REQUEST%d", s.Requests())
	w.Header().Set("X-Amz-Request-Id", id)
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message><RequestId>%s</RequestId></Error>", code, code, id)
}

func (s *S3) answer(w http.ResponseWriter, request *http.Request, prefix string) {
	backend, err := s.load(prefix)
	if err != nil {
		s.refuse(w, http.StatusInternalServerError, "InternalError")
		return
	}
	gofakes3.New(backend).Server().ServeHTTP(w, request)
}

// load makes a bucket of the files whose names start with prefix.
func (s *S3) load(prefix string) (gofakes3.Backend, error) {
	backend := s3mem.New()
	if err := backend.CreateBucket(Bucket); err != nil {
		return nil, err
	}
	return backend, fs.WalkDir(s.dir, ".", func(key string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && key != "." && !strings.HasPrefix(key+"/", prefix) && !strings.HasPrefix(prefix, key+"/") {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || !strings.HasPrefix(key, prefix) {
			return ignoreMissing(err)
		}
		content, err := fs.ReadFile(s.dir, key)
		if err != nil {
			return ignoreMissing(err)
		}
		_, err = backend.PutObject(Bucket, key, map[string]string{}, bytes.NewReader(content), int64(len(content)), nil)
		return err
	})
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
