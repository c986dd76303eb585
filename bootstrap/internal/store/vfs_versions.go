package store

import (
	"context"
	"errors"
	"path"
	"strconv"
	"strings"

	"cloud.google.com/go/storage"
	"google.golang.org/api/iterator"
	"k8s.io/kops/util/pkg/vfs"
)

// kopsS3 is a store that speaks S3, whose versions are ETags.
type kopsS3 struct{ kopsVFS }

func (k kopsS3) versions(ctx context.Context, tree string) (versions, error) {
	objects, err := k.root.Join(tree).ReadTree(ctx)
	if err != nil {
		return nil, err
	}
	listing := versions{}
	for _, object := range objects {
		key, err := vfs.RelativePath(k.root, object)
		if err != nil {
			return nil, err
		}
		listing[key] = ""
		// kOps gives an ETag only if it is hexadecimal, which that of an upload in parts is not.
		if etag, _ := object.(*vfs.S3Path).PreferredHash(); etag != nil {
			listing[key] = etag.Hex()
		}
	}
	return listing, nil
}

// kopsGCS is a store in Cloud Storage, whose versions are generations. kOps's own listing keeps only
// the MD5 hash, which not every object has.
type kopsGCS struct {
	kopsVFS
	location *vfs.GSPath
}

func (k kopsGCS) versions(ctx context.Context, tree string) (versions, error) {
	client, err := k.location.Client(ctx)
	if err != nil {
		return nil, err
	}
	query := &storage.Query{Prefix: path.Join(k.location.Object(), tree) + "/"}
	if err := query.SetAttrSelection([]string{"Name", "Generation"}); err != nil {
		return nil, err
	}
	listing := versions{}
	for objects := client.Bucket(k.location.Bucket()).Objects(ctx, query); ; {
		object, err := objects.Next()
		if errors.Is(err, iterator.Done) {
			return listing, nil
		}
		if err != nil {
			return nil, err
		}
		listing[tree+strings.TrimPrefix(object.Name, query.Prefix)] = strconv.FormatInt(object.Generation, 10)
	}
}
