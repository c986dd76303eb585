// Package teststore makes kOps state stores, and the loopback servers around them, for tests
// and the demo. It does not link kOps.
package teststore

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// Objects that tests often change, relative to the cluster's directory.
const (
	CompletedSpec = "cluster-completed.spec"
	KopsVersion   = "kops-version.txt"
	CAKeyset      = "pki/private/kubernetes-ca/keyset.yaml"
	DockerConfig  = "secrets/dockerconfig"
)

// WorkerConfig names the object that holds a worker group's applied configuration.
func WorkerConfig(group string) string { return "igconfig/node/" + group + "/nodeupconfig.yaml" }

// Store is one cluster in a state store on disk.
type Store struct {
	// Dir is the root of the state store.
	Dir         string
	ClusterName string
}

// URL is the store's file:// URL.
func (s *Store) URL() string { return "file://" + s.Dir }

// Path locates an object of the cluster.
func (s *Store) Path(object string) string { return filepath.Join(s.Dir, s.ClusterName, object) }

// Read returns an object of the cluster.
func (s *Store) Read(object string) ([]byte, error) { return os.ReadFile(s.Path(object)) }

// Write replaces an object of the cluster in one step, as an object store does.
func (s *Store) Write(object string, content []byte) error {
	path := s.Path(object)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	staged := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new")
	if err := os.WriteFile(staged, content, 0o600); err != nil {
		return err
	}
	return os.Rename(staged, path)
}

// Replace changes text in an object, and fails if the text is not there.
func (s *Store) Replace(object, from, to string) error {
	content, err := s.Read(object)
	if err != nil {
		return err
	}
	if !bytes.Contains(content, []byte(from)) {
		return fmt.Errorf("%s does not hold %q", object, from)
	}
	return s.Write(object, bytes.ReplaceAll(content, []byte(from), []byte(to)))
}

// Set sets one field of a YAML object to a value as encoding/json would decode it.
func (s *Store) Set(object string, value any, path ...string) error {
	content, err := s.Read(object)
	if err != nil {
		return err
	}
	var fields map[string]any
	if err := yaml.Unmarshal(content, &fields); err != nil {
		return fmt.Errorf("parsing %s: %w", object, err)
	}
	if err := unstructured.SetNestedField(fields, value, path...); err != nil {
		return fmt.Errorf("changing %s: %w", object, err)
	}
	return s.writeYAML(object, fields)
}

// CopyGroup adds an applied worker group that is like another.
func (s *Store) CopyGroup(from, to string) error {
	for original, copied := range map[string]string{"instancegroup/" + from: "instancegroup/" + to, WorkerConfig(from): WorkerConfig(to)} {
		content, err := s.Read(original)
		if err == nil {
			err = s.Write(copied, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// SetFileRepository makes url the cluster's applied file repository. Given the URL of a
// Releases server, rendering fetches every digest that it needs from there.
func (s *Store) SetFileRepository(url string) error {
	return s.Set(CompletedSpec, url, "spec", "assets", "fileRepository")
}

func (s *Store) writeYAML(object string, value any) error {
	content, err := yaml.Marshal(value)
	if err != nil {
		return fmt.Errorf("encoding %s: %w", object, err)
	}
	return s.Write(object, content)
}
