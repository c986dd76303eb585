package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"
)

const maxTextBytes = 64 << 10

// Files describes every path of the host but those in skip and below them. The first line has the
// mode and the owner, and the rest is a link's target, a short text, or a digest.
func (h Host) Files(ctx context.Context, skip []string) (map[string]string, error) {
	pid, err := Run(ctx, "docker", "inspect", "--format={{.State.Pid}}", string(h))
	if err != nil {
		return nil, err
	}
	root := os.DirFS("/proc/" + strings.TrimSpace(pid) + "/root/")
	files := map[string]string{}
	return files, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains(skip, "/"+name) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if err == nil {
			files["/"+name], err = describeFile(root, name)
		}
		if name != "." && errors.Is(err, fs.ErrNotExist) {
			delete(files, "/"+name)
			return nil
		}
		return err
	})
}

func describeFile(root fs.FS, name string) (string, error) {
	info, err := fs.Lstat(root, name)
	if err != nil {
		return "", err
	}
	var content string
	switch {
	case info.Mode().IsRegular():
		content, err = textOrDigest(root, name, info.Size())
	case info.Mode()&fs.ModeSymlink != 0:
		content, err = fs.ReadLink(root, name)
	}
	owner := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%s %d:%d\n%s", info.Mode(), owner.Uid, owner.Gid, content), err
}

func textOrDigest(root fs.FS, name string, size int64) (string, error) {
	if size <= maxTextBytes {
		content, err := fs.ReadFile(root, name)
		if err != nil || utf8.Valid(content) {
			return string(content), err
		}
	}
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), errors.Join(err, file.Close())
}
