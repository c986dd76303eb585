package summary

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/yamlinput"
)

// Summary holds the text of each of the Sections.
type Summary map[string][]byte

// ErrMissing says that a configuration has no summary.
var ErrMissing = errors.New("the manager has no summary")

var fileLine = regexp.MustCompile(`(?s)(.+?) (\S* [0-7]{4}) (` + Fingerprint.String() + `)\n`)

// Read returns the summary of a configuration in a Cluster.
func Read(ctx context.Context, reader client.Reader, cluster client.ObjectKey, digest string) (Summary, error) {
	secret := &corev1.Secret{}
	err := reader.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: Name(cluster.Name, digest)}, secret)
	if apierrors.IsNotFound(err) || err == nil && secret.Annotations[Annotation] != digest {
		return nil, fmt.Errorf("%w of configuration %.12s", ErrMissing, digest)
	} else if err != nil {
		return nil, fmt.Errorf("reading the summary of configuration %.12s: %w", digest, err)
	}
	return secret.Data, nil
}

// NodeupConfig returns kOps's nodeup.Config as JSON would hold it, or nil if it cannot be read.
func (s Summary) NodeupConfig() map[string]any { return s.document("nodeup-config") }

// BootConfig does the same for kOps's nodeup.BootConfig.
func (s Summary) BootConfig() map[string]any { return s.document("boot-config") }

func (s Summary) document(section string) map[string]any {
	var document map[string]any
	if yamlinput.Unmarshal(s[section], &document) != nil {
		return nil
	}
	return document
}

// FileInfo is what a summary has of every file.
type FileInfo struct {
	// Access is the owner and the mode.
	Access, Fingerprint string
}

// FileInfos returns, by path, the files that capkops writes, but for the nodeup configuration.
func (s Summary) FileInfos() map[string]FileInfo {
	files := map[string]FileInfo{}
	for _, match := range fileLine.FindAllSubmatch(s["files"], -1) {
		files[string(match[1])] = FileInfo{Access: string(match[2]), Fingerprint: string(match[3])}
	}
	return files
}

// Files returns their fingerprints.
func (s Summary) Files() map[string]string {
	files := map[string]string{}
	for path, info := range s.FileInfos() {
		files[path] = info.Fingerprint
	}
	return files
}

// Commands returns the fingerprints of the first-boot commands, under the names that a KopsConfig has for them.
func (s Summary) Commands() map[string]any {
	pre, post, _ := strings.Cut(string(s["first-boot-commands"]), "after nodeup: ")
	return map[string]any{"preNodeupCommands": pre, "postNodeupCommands": post}
}

// HasAgent reports whether the configuration includes capkops-agent.
func (s Summary) HasAgent() bool { return bytes.Contains(s["trust"], []byte("\nplan key ")) }

// Proxy returns the lines that set the egress proxy's variables.
func (s Summary) Proxy() (lines string) {
	for line := range strings.Lines(string(s["environment"])) {
		if name, _, _ := strings.Cut(line, "="); strings.HasSuffix(strings.ToLower(name), "_proxy") {
			lines += line
		}
	}
	return lines
}
