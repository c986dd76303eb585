package lab

import (
	"context"
	"runtime"
)

// ReleasedVersion is what the lab calls its build of the last release. It sorts before Version.
const ReleasedVersion = "v0.1.0-earlier"

const releasedDir = "/lab/cached/released"

// InstallReleased installs the last release afresh, with OwnCredentials.
func (l *Lab) InstallReleased(ctx context.Context) error {
	if _, err := Run(ctx, "kind", "load", "image-archive", releasedDir+"/capkops-manager-image-"+runtime.GOARCH+".tar"); err != nil {
		return err
	}
	if err := l.Uninstall(ctx); err != nil {
		return err
	}
	if err := l.initProviders(ctx, OwnCredentials, "kops:"+ReleasedVersion); err != nil {
		return err
	}
	return WaitForRollout(ctx, Manager)
}

// StopManager returns when the manager has no pod.
func StopManager(ctx context.Context) error {
	return runAll(ctx,
		[]string{"kubectl", "scale", "--replicas=0", "--namespace", Manager.Namespace, "deployment/" + Manager.Name},
		[]string{"kubectl", "wait", "--for=delete", "--timeout=2m", "--namespace", Manager.Namespace, "pods", "--selector=control-plane=controller-manager"})
}

// UpgradeManager has clusterctl replace the manager, its CRDs and its RBAC with those of Version.
func (l *Lab) UpgradeManager(ctx context.Context) error {
	upgrade := asUser("clusterctl", "upgrade", "apply", "--bootstrap", "kops:"+Version).with(OwnCredentials...)
	if err := l.runInit(ctx, upgrade); err != nil {
		return err
	}
	l.installed = true
	return WaitForRollout(ctx, Manager)
}
