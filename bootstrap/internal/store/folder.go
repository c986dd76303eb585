package store

import (
	"context"
	"io"
	"os"
	"path/filepath"
)

// folder is a file:// store.
type folder string

func (f folder) copy(_ context.Context, key string, to io.Writer) error {
	file, err := os.Open(filepath.Join(string(f), key))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(to, file)
	return err
}

func (f folder) objects(_ context.Context, dir string) ([]string, error) {
	return f.entries(dir, func(entry os.DirEntry) bool { return !entry.IsDir() })
}

func (f folder) clusters(context.Context) ([]string, error) {
	return f.entries("", func(entry os.DirEntry) bool {
		_, err := os.Stat(filepath.Join(string(f), entry.Name(), "config"))
		return err == nil
	})
}

func (f folder) entries(dir string, keep func(os.DirEntry) bool) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(string(f), dir))
	var names []string
	for _, entry := range entries {
		if keep(entry) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
