package maintenancetest

import (
	"os"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/problem"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	oldVersion = "v1.33.4"
	newVersion = "v1.34.3"
	// controlPlaneVersion leaves room for a target that skips a minor.
	controlPlaneVersion = "v1.35.0"
)

// newStore copies one of kOps's own cases, and serves it over S3.
func (f *fixture) newStore() {
	f.store = &teststore.Store{Dir: f.t.TempDir(), ClusterName: originalStore.ClusterName}
	f.Expect(os.CopyFS(f.store.Path(""), os.DirFS(originalStore.Path("")))).To(Succeed())
	f.applyVersion(newVersion)
	f.s3 = teststore.NewS3(f.store.Dir)
	f.t.Cleanup(f.s3.Close)
	f.create(f.s3.Credentials(f.namespace, "store"))
}

// applyVersion does to the store what kops update cluster would.
func (f *fixture) applyVersion(version string) {
	version = strings.TrimPrefix(version, "v")
	f.Expect(f.store.Set(teststore.CompletedSpec, version, "spec", "kubernetesVersion")).To(Succeed())
	f.Expect(f.store.Set(teststore.WorkerConfig("nodes"), version, "KubernetesVersion")).To(Succeed())
}

// readStore stands for the passing of a refresh interval.
func (f *fixture) readStore() {
	read := f.stores.RequestRead(f.controlPlane)
	f.Eventually(func() error { return f.stores.AwaitRead(f.controlPlane, read) }, time.Minute, 10*time.Millisecond).Should(Succeed())
}

// askForVersion sets the version that the MachineDeployment's next rollout is to have.
func (f *fixture) askForVersion(version string) {
	f.annotate(f.deploymentNow(), node.VersionAnnotation, version)
}

// pinVersion makes the version in the worker's spec the user's own.
func (w *worker) pinVersion(version string) {
	w.f.patch(w.machine(), `{"metadata":{"annotations":{%q:null}},"spec":{"version":%q}}`, node.VersionManagedAnnotation, version)
	if w.f.set != nil {
		w.f.patch(get[clusterv1.MachineSet](w.f, w.f.namespace, w.f.set.Name), `{"spec":{"template":{"spec":{"version":%q}}}}`, version)
	}
}

// targetDigest is that of the configuration which a new Machine would get.
func (w *worker) targetDigest(version string) string {
	var described *bootstrap.Node
	w.f.Eventually(func() (err error) {
		described, err = w.f.scheduler.Targets.Upgrade(w.f.ctx, w.f.controlPlaneNow(), get[bootstrapv1.KopsConfig](w.f, w.f.namespace, w.Node), version)
		if known := problem.From(err); err != nil && (known == nil || !known.Waiting) {
			return StopTrying("there is no configuration").Wrap(err)
		}
		return err
	}, time.Minute).Should(Succeed())
	return described.Configuration.Digest
}
