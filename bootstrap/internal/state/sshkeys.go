package state

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/store"
)

const sshKeys = "pki/ssh/public/admin"

// ReadSSHKeys reads a cluster's public SSH keys. Read leaves them out, since no node's
// configuration holds them.
func ReadSSHKeys(ctx context.Context, from *store.Store, name string) ([][]byte, error) {
	if !clusterName.MatchString(name) {
		return nil, problem.New(bootstrapv1.InvalidSourceReason, "%q is not a cluster's name: give the name that kops get clusters prints", name)
	}
	return store.Consistently(ctx, from, name, nil, func(view *store.View) ([][]byte, error) {
		ids, err := view.List(ctx, sshKeys)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		var keys [][]byte
		for _, id := range ids {
			if strings.HasPrefix(id, ".") {
				continue
			}
			key, err := view.Get(ctx, sshKeys+"/"+id)
			if err != nil {
				return nil, err
			}
			keys = append(keys, bytes.TrimSpace(plain(key)))
		}
		return keys, nil
	})
}
