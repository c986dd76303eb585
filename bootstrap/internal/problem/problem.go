// Package problem holds the error that a user can fix.
package problem

import (
	"fmt"
	"runtime/debug"

	"k8s.io/klog/v2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Error is a failure that a user can fix.
type Error struct {
	// Reason is a condition reason from the bootstrap API.
	Reason string
	// Message names the cause and the fix. It is the same each time, and holds no secret.
	Message string
}

func (e *Error) Error() string { return e.Message }

// New returns an *Error.
func New(reason, format string, args ...any) error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Recover, deferred, turns a panic into an error. kOps's code trusts a store to be as kOps left
// it, and one cluster's odd store must not end a process that serves many.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		klog.V(2).InfoS("Recovered from a panic", "cause", cause, "stack", string(debug.Stack()))
		*err = New(bootstrapv1.StoreObjectInvalidReason,
			"kOps's code cannot work with the cluster or group as it is stored: check it with kops edit, and run kops update cluster --yes")
	}
}
