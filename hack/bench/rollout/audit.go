package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/capkops/capkops/internal/test/testenv"
)

// auditPolicy logs one line for each request of anyone but the benchmark and the API server itself,
// so that no client of the manager's can be missed. A watch is logged when it starts.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: [admin, "system:apiserver"]}
  - {level: Metadata, verbs: [watch], omitStages: [ResponseComplete]}
  - {level: Metadata}
`

// request is an entry of the audit log.
type request struct {
	Received  time.Time `json:"requestReceivedTimestamp"`
	Verb      string
	URI       string `json:"requestURI"`
	User      struct{ Username string }
	ObjectRef struct{ Resource, Subresource, Namespace, Name string }
	Status    struct{ Code int } `json:"responseStatus"`
}

func (r request) cluster() string {
	if r.User.Username == testenv.ManagerUserName {
		return "management"
	}
	return "workload"
}

func (r request) resource() string {
	uri, _, _ := strings.Cut(r.URI, "?")
	return cmp.Or(path.Join(r.ObjectRef.Resource, r.ObjectRef.Subresource), uri)
}

func (r request) String() string { return r.Verb + " " + r.resource() + " " + r.ObjectRef.Name }

func writes(requests []request) []request {
	return slices.DeleteFunc(slices.Clone(requests), func(r request) bool { return slices.Contains([]string{"get", "list", "watch"}, r.Verb) })
}

// auditLog is read only on demand, so that it costs the benchmark nothing during the rollout.
type auditLog struct {
	policyPath, path string
	offset           int64
	requests         []request
}

func newAuditLog(dir string) (*auditLog, error) {
	l := &auditLog{policyPath: filepath.Join(dir, "audit-policy.yaml"), path: filepath.Join(dir, "audit.log")}
	return l, os.WriteFile(l.policyPath, []byte(auditPolicy), 0o600)
}

func (l *auditLog) serverFlags() map[string]string {
	// The size is in megabytes, and keeps the log from being rotated.
	return map[string]string{"audit-policy-file": l.policyPath, "audit-log-path": l.path, "audit-log-mode": "blocking", "audit-log-maxsize": "1000000"}
}

// between returns the answered requests that arrived in a span of time, in that order.
func (l *auditLog) between(from, to time.Time) (found []request, err error) {
	if err := l.read(); err != nil {
		return nil, fmt.Errorf("reading the audit log: %w", err)
	}
	for _, r := range l.requests {
		if !r.Received.Before(from) && r.Received.Before(to) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b request) int { return a.Received.Compare(b.Received) })
	return found, nil
}

func (l *auditLog) read() error {
	file, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			// A line that is still being written is read again next time.
			return nil
		}
		var r request
		if err := errors.Join(err, json.Unmarshal(line, &r)); err != nil {
			return err
		}
		l.offset, l.requests = l.offset+int64(len(line)), append(l.requests, r)
	}
}
