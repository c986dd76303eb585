// Package released loads what the code of the last release stored, so that tests can show that
// this code still reads it. testdata/README.md says how the files were made.
package released

import (
	"bytes"
	"embed"
	"encoding/json"
	"io/fs"
	"path"
	"strings"
	"testing"
)

//go:embed testdata/maintenance testdata/stores
var files embed.FS

func names(t testing.TB, directory string) []string {
	t.Helper()
	found, err := fs.Glob(files, path.Join("testdata", directory, "*.json"))
	if err != nil || len(found) == 0 {
		t.Fatalf("testdata/%s has no fixtures (%v)", directory, err)
	}
	for i, file := range found {
		found[i] = strings.TrimSuffix(path.Base(file), ".json")
	}
	return found
}

// load is strict, so that a field which the API has lost fails the test.
func load(t testing.TB, directory, name string, into any) {
	t.Helper()
	text, err := files.ReadFile(path.Join("testdata", directory, name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		t.Fatalf("%s/%s: %v", directory, name, err)
	}
}
