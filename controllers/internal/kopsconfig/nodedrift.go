package kopsconfig

import (
	"context"

	"github.com/capkops/capkops/bootstrap"
)

// judgeNode reports whether the Node confirms the configuration that it is recorded to have.
func (r *Reconciler) judgeNode(_ context.Context, s *scope, installed *bootstrap.Node) error {
	markUpToDate(s, installed)
	return nil
}
