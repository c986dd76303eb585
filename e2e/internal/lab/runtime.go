package lab

import (
	"context"
	"errors"
	"fmt"
	"runtime"
)

// Runtime is a containerd and a runc that nodeup can install on bare metal.
type Runtime struct {
	Containerd, Runc string
	// directory is under /lab/cached.
	directory string
}

// The store has the newer. hack/containerd and e2e/scripts/stage.sh have these versions too.
var (
	OldRuntime = Runtime{Containerd: "2.2.10", Runc: "1.4.0", directory: "old-containerd"}
	NewRuntime = Runtime{Containerd: "2.3.6", Runc: "1.4.1", directory: "new-containerd"}
)

// A host may neither lower an OOM score nor load an AppArmor profile.
const containerdSettings = `
containerd:
  configAdditions:
    plugins."io.containerd.cri.v1.runtime".restrict_oom_score_adj: "true"
    plugins."io.containerd.cri.v1.runtime".disable_apparmor: "true"`

func (r Runtime) containerdPath() string {
	return "containerd/containerd-" + r.Containerd + "-linux-" + runtime.GOARCH + ".tar.gz"
}

func (r Runtime) runcPath() string { return "runc/v" + r.Runc + "/runc." + runtime.GOARCH }

func (r Runtime) publish() error {
	return errors.Join(
		link(r.containerdPath(), "/lab/cached/"+r.directory+"/containerd.tar.gz"),
		link(r.runcPath(), "/lab/cached/"+r.directory+"/runc"))
}

// Use gives the bare-metal cluster this runtime, as EditCluster does, along with any further patches.
func (r Runtime) Use(ctx context.Context, patches ...string) error {
	containerd, containerdErr := published(r.containerdPath())
	runc, runcErr := published(r.runcPath())
	if err := errors.Join(containerdErr, runcErr); err != nil {
		return err
	}
	packages := func(file File) string {
		return fmt.Sprintf("{urlAmd64: %[1]q, hashAmd64: %[2]q, urlArm64: %[1]q, hashArm64: %[2]q}", file.URL, file.SHA256)
	}
	return EditCluster(ctx, append(patches, fmt.Sprintf("containerd: {version: %q, packages: %s, runc: {version: %q, packages: %s}}",
		r.Containerd, packages(containerd), r.Runc, packages(runc)))...)
}
