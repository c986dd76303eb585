// Package yamlinput decodes YAML that capkops did not write. The libraries limit how many aliases a
// text has, but not how large they are, so a few kilobytes can decode to gigabytes.
package yamlinput

import (
	"bytes"
	"errors"
	"regexp"

	"go.yaml.in/yaml/v3"
)

const (
	// maxExpandedBytes is the limit on a file's expanded size. kOps's own files are about 20 KB.
	maxExpandedBytes = 16 << 20
	// valueBytes is added for each key and value, which takes memory however short its text is.
	valueBytes = 32
	// A value counts once more for every levelsPerCopy levels around it, since it is indented or copied for each.
	levelsPerCopy = 10
)

// ErrTooLarge is the refusal of a file whose expanded size is over the limit. It quotes none of the file.
var ErrTooLarge = errors.New("its YAML expands to more than 16 MiB through aliases, deep nesting or too many values")

var tagDirective = regexp.MustCompile(`%TAG[ \t]+!.*`)

// Check fails unless the first document of text is YAML within the limit. It is for callers that
// hand the text to a decoder which this package cannot import.
func Check(text []byte) error { return new(expansion).addDocument(text) }

// expansion is the expanded size of what has been measured so far.
type expansion struct{ bytes int64 }

func (e *expansion) addDocument(text []byte) error {
	if treeBytes(text) > maxExpandedBytes {
		return ErrTooLarge
	}
	// A node tree leaves aliases unexpanded.
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	return e.add(&document, 0)
}

// add stops at the limit, which also ends an anchor that contains itself.
func (e *expansion) add(node *yaml.Node, depth int64) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	size := valueBytes + len(node.Value)
	if node.Style&yaml.TaggedStyle != 0 {
		size += len(node.Tag)
	}
	if e.bytes += int64(size) * (1 + depth/levelsPerCopy); e.bytes > maxExpandedBytes {
		return ErrTooLarge
	}
	for _, child := range node.Content {
		if err := e.add(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// treeBytes estimates the expanded size from the text alone, since the node tree can itself be too
// large to build. Every value follows a punctuation mark, and the parser copies a directive into each tag.
func treeBytes(text []byte) int64 {
	count := func(mark byte) int64 { return int64(bytes.Count(text, []byte{mark})) }
	var values, directives int64
	for _, mark := range []byte(",-?:[{") {
		values += count(mark)
	}
	// The parser also reads UTF-16.
	for _, directive := range tagDirective.FindAll(bytes.ReplaceAll(text, []byte{0}, nil), -1) {
		directives += int64(len(directive))
	}
	return max(int64(len(text)), values*valueBytes, directives*count('!'))
}
