package store

import (
	"context"
	"io"
	"os"
	"path/filepath"
)

// directory is a file:// store.
type directory string

func (d directory) copy(_ context.Context, key string, to io.Writer) error {
	file, err := os.Open(filepath.Join(string(d), key))
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(to, file)
	return err
}

func (d directory) objects(_ context.Context, dir string) ([]string, error) {
	return d.entries(dir, func(entry os.DirEntry) bool { return !entry.IsDir() })
}

func (d directory) clusters(context.Context) ([]string, error) {
	return d.entries("", func(entry os.DirEntry) bool {
		_, err := os.Stat(filepath.Join(string(d), entry.Name(), "config"))
		return err == nil
	})
}

func (d directory) entries(dir string, keep func(os.DirEntry) bool) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(string(d), dir))
	var names []string
	for _, entry := range entries {
		if keep(entry) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}
