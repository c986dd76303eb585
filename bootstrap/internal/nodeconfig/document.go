// Package nodeconfig makes the two files that nodeup reads: its boot configuration and its configuration.
package nodeconfig

import (
	"bytes"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/capkops/capkops/internal/yamlinput"
)

// document is a configuration held without its Go type, so that fields of another kOps minor survive.
type document map[string]any

func parse(content []byte) (document, error) {
	asJSON, err := yamlinput.ToJSON(bytes.TrimPrefix(content, []byte("\uFEFF")))
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	return fields, json.Unmarshal(asJSON, &fields)
}

// documentOf returns the fields of a kOps value.
func documentOf(value any) (document, error) {
	content, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encoding %T: %w", value, err)
	}
	var fields map[string]any
	return fields, json.Unmarshal(content, &fields)
}

func (d document) clone() document { return runtime.DeepCopyJSON(d) }

// section returns the map at a key, which it adds if there is none.
func (d document) section(key string) document {
	fields, ok := d[key].(map[string]any)
	if !ok {
		fields = map[string]any{}
		d[key] = fields
	}
	return fields
}

func (d document) text(key string) string {
	text, _ := d[key].(string)
	return text
}

func (d document) list(key string) []any {
	list, _ := d[key].([]any)
	return list
}

// replaceItems replaces each text in the list at a key by what replace returns.
func (d document) replaceItems(key string, replace func(string) (string, error)) error {
	list := d.list(key)
	for i := range list {
		if text, ok := list[i].(string); ok {
			replaced, err := replace(text)
			if err != nil {
				return err
			}
			list[i] = replaced
		}
	}
	return nil
}

// splitAsset reads an asset as nodeup does: digest@url,url.
func splitAsset(asset string) (digest string, urls []string) {
	digest, mirrors, found := strings.Cut(asset, "@")
	if !found || strings.Contains(digest, "://") {
		digest, mirrors = "", asset
	}
	return strings.TrimPrefix(digest, "sha256:"), strings.Split(mirrors, ",")
}
