package store

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"k8s.io/kops/util/pkg/vfs"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// kopsVFS is an object store opened as kops opens it, with credentials from the environment.
type kopsVFS struct{ root vfs.Path }

func openVFS(url string) (backend, error) {
	// A context of its own, because kOps's keeps clients and tokens for the life of the process.
	root, err := vfs.NewVFSContext().BuildVfsPath(url)
	if err != nil {
		return nil, problem.New(bootstrapv1.InvalidSourceReason, "cannot open the state store: %v", err)
	}
	switch root := root.(type) {
	case *vfs.S3Path:
		return kopsS3{kopsVFS{root}}, nil
	case *vfs.GSPath:
		return kopsGCS{kopsVFS{root}, root}, nil
	}
	// kOps drops the versions from Azure's listings, and Swift's listings may lag behind its objects.
	return kopsVFS{root}, nil
}

func (k kopsVFS) copy(ctx context.Context, key string, to io.Writer) error {
	var err error
	switch object := k.root.Join(key).(type) {
	case vfs.WriterToWithContext:
		_, err = object.WriteToWithContext(ctx, to)
	default:
		_, err = object.WriteTo(to)
	}
	return err
}

func (k kopsVFS) objects(ctx context.Context, dir string) ([]string, error) {
	return children(ctx, k.root.Join(dir), "")
}

func (k kopsVFS) clusters(ctx context.Context) ([]string, error) {
	names, err := children(ctx, k.root, "/config")
	// A prefix with no objects gives an empty list, so only the bucket can be what is missing.
	if errors.Is(err, fs.ErrNotExist) || bloberror.HasCode(err, bloberror.ContainerNotFound) {
		return nil, ErrNoBucket
	}
	return names, err
}

// children finds the objects at <dir>/<name><suffix>. It walks the tree because ReadDir takes no context.
func children(ctx context.Context, dir vfs.Path, suffix string) ([]string, error) {
	tree, err := dir.ReadTree(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, object := range tree {
		relative, err := vfs.RelativePath(dir, object)
		if name, ok := strings.CutSuffix(relative, suffix); err == nil && ok && name != "" && !strings.Contains(name, "/") {
			names = append(names, name)
		}
	}
	return names, nil
}
