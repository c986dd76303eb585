package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/internal/yamlinput"
)

const maxManifestBytes = 16 << 20

// manifest is one Kubernetes object from a file.
type manifest struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct{ Name, Namespace string } `json:"metadata"`
	Items           []json.RawMessage                `json:"items"`

	json []byte
}

// readManifests reads YAML documents or JSON, and opens the lists that kubectl get prints.
func readManifests(file io.Reader) ([]manifest, error) {
	// Windows PowerShell redirects output as UTF-16 with a byte-order mark.
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxManifestBytes+1), unicode.BOMOverride(transform.Nop)))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxManifestBytes:
		return nil, errors.New("it is over 16 MiB: give a file with just the KopsConfig and its Secrets")
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("it is not UTF-8 text: save it as UTF-8")
	}
	// Files that were joined with cat each bring their own mark.
	text = bytes.ReplaceAll(text, []byte("\n\uFEFF"), []byte("\n"))

	var manifests []manifest
	number := 0
	for document, err := range yamlinput.Documents(text) {
		number++
		if errors.Is(err, yamlinput.ErrTooLarge) {
			return nil, fmt.Errorf("%w: give a file with just the KopsConfig and its Secrets, written without aliases", err)
		}
		if err == nil {
			manifests, err = appendManifest(manifests, document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d is malformed: %w", number, err)
		}
	}
	return manifests, nil
}

func appendManifest(manifests []manifest, content []byte) (_ []manifest, err error) {
	object := manifest{json: content}
	if json.Unmarshal(content, &object) != nil {
		return nil, errors.New("it is not a Kubernetes object with apiVersion, kind and metadata")
	}
	for _, item := range object.Items {
		if manifests, err = appendManifest(manifests, item); err != nil {
			return nil, err
		}
	}
	if object.Kind == "" || object.Items != nil {
		return manifests, nil
	}
	return append(manifests, object), nil
}
