// Command crddiff prints the changes between two directories of CRDs that could break a stored
// object or a client, and fails if there are any.
package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"sigs.k8s.io/yaml"
)

// accepted holds changes, as they are printed, that are compatible for a reason that crddiff cannot
// see, such as a validation rule that concerns only new fields. Give the reason in a comment.
var accepted []string

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "Usage: crddiff OLD_DIRECTORY NEW_DIRECTORY")
		os.Exit(2)
	}
	changes, err := compareDirectories(os.Args[1], os.Args[2])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	changes = slices.DeleteFunc(changes, func(change string) bool { return slices.Contains(accepted, change) })
	for _, change := range changes {
		fmt.Println(change)
	}
	if len(changes) > 0 {
		os.Exit(1)
	}
}

func compareDirectories(before, after string) ([]string, error) {
	old, err := load(before)
	if err != nil {
		return nil, err
	}
	current, err := load(after)
	if err != nil {
		return nil, err
	}
	return compare(old, current), nil
}

// load returns the spec of each CRD, by name.
func load(directory string) (object, error) {
	files, err := filepath.Glob(filepath.Join(directory, "*.yaml"))
	if err != nil || len(files) == 0 {
		return nil, fmt.Errorf("%s holds no CRDs", directory)
	}
	specs := object{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		var crd struct {
			Metadata struct{ Name string }
			Spec     object
		}
		if err := yaml.Unmarshal(text, &crd); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		specs[crd.Metadata.Name] = crd.Spec
	}
	return specs, nil
}
