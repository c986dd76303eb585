package maintenancetest

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/controllers/internal/kopspackage"
	"github.com/capkops/capkops/controllers/internal/noderun"
	"github.com/capkops/capkops/controllers/internal/nodestate"
	"github.com/capkops/capkops/controllers/internal/scheduler"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/controllers/internal/statestore"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

const blockMoveAnnotation = "clusterctl.cluster.x-k8s.io/block-move"

// fixture is one cluster. Its reconciles and its agents' moves are made in turn, so a test sees every state.
type fixture struct {
	*WithT
	t            *testing.T
	ctx          context.Context
	namespace    string
	cluster      *clusterv1.Cluster
	controlPlane *controlplanev1.KopsManagedControlPlane
	// set owns the workers, once there is a MachineDeployment.
	set      *clusterv1.MachineSet
	store    *teststore.Store
	s3       *teststore.S3
	trusted  []ed25519.PublicKey
	clock    *clocktesting.FakeClock
	recorder *events.FakeRecorder
	workers  []*worker

	stores    *statestore.Cache
	state     *nodestate.Client
	scheduler *scheduler.Reconciler
	runs      *noderun.Reconciler
	packages  *kopspackage.Reconciler

	writing sync.Mutex
	writes  int
	// killAfter is how many more writes get through. It is negative for a manager that lives.
	killAfter int
	// frozen, if set, is what the cache of Machines holds.
	frozen *clusterv1.MachineList
	// beforeWrite may fail a write, and invariant is checked after each.
	beforeWrite func(client.Object) error
	invariant   func()
	// expectedError is part of the errors that reconciles may have.
	expectedError string
}

func newFixture(t *testing.T) *fixture {
	f := newNamespace(t)
	f.create(f.cluster, f.controlPlane)
	f.patchStatus(f.controlPlane, `{"version":%q}`, controlPlaneVersion)
	data, err := secrets.GenerateSigningKey()
	f.Expect(err).NotTo(HaveOccurred())
	f.useSigningKey(data)
	f.restart()
	return f
}

// newNamespace has a store, and objects for it that are yet to be created.
func newNamespace(t *testing.T) *fixture {
	f := &fixture{
		WithT: NewWithT(t), t: t, ctx: t.Context(), killAfter: -1, clock: clocktesting.NewFakeClock(time.Now().Add(time.Minute)), recorder: events.NewFakeRecorder(1000),
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "t"}}
	f.create(namespace)
	f.namespace = namespace.Name
	f.Expect(workloadAPI.Create(f.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}})).To(Succeed())
	f.newStore()
	f.cluster, f.controlPlane = testenv.NewCluster(f.namespace, "c", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: f.s3.URL, CredentialsSecretName: "store"}, ClusterName: f.store.ClusterName, KubernetesReleaseURL: releases.URL,
	})
	return f
}

func (f *fixture) useSigningKey(data map[string][]byte) {
	f.create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: secrets.SigningKeyName(f.controlPlane).Name}, Data: data})
	f.trustSigningKey()
}

func (f *fixture) trustSigningKey() {
	var key ed25519.PrivateKey
	f.Eventually(func() (err error) {
		key, err = secrets.LoadSigningKey(f.ctx, api.Client, f.controlPlane)
		return err
	}, time.Minute).Should(Succeed())
	f.trusted = []ed25519.PublicKey{key.Public().(ed25519.PublicKey)}
}

// adminOf returns an administrator of the cluster in which such an object lives.
func adminOf(object client.Object, namespace string) client.Client {
	switch object.(type) {
	case *corev1.Node, *corev1.Pod, *appsv1.ReplicaSet, *policyv1.PodDisruptionBudget, *rbacv1.Role, *rbacv1.RoleBinding, *authorizationv1.SubjectAccessReview:
		return workloadAPI.Client
	case *corev1.Secret:
		if namespace == metav1.NamespaceSystem {
			return workloadAPI.Client
		}
	}
	return api.Client
}

func (f *fixture) create(objects ...client.Object) {
	f.t.Helper()
	for _, object := range objects {
		f.Expect(adminOf(object, object.GetNamespace()).Create(f.ctx, object)).To(Succeed())
	}
}

func (f *fixture) delete(object client.Object) {
	f.t.Helper()
	f.Expect(adminOf(object, object.GetNamespace()).Delete(f.ctx, object, client.GracePeriodSeconds(0))).To(Succeed())
}

func (f *fixture) patch(object client.Object, format string, args ...any) {
	f.t.Helper()
	f.Expect(adminOf(object, object.GetNamespace()).Patch(f.ctx, object, client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, format, args...)))).To(Succeed())
}

func (f *fixture) patchStatus(object client.Object, format string, args ...any) {
	f.t.Helper()
	patch := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"status":`+format+`}`, args...))
	f.Expect(adminOf(object, object.GetNamespace()).Status().Patch(f.ctx, object, patch)).To(Succeed())
}

func (f *fixture) annotate(object client.Object, key, value string) {
	f.t.Helper()
	f.patch(object, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
}

func (f *fixture) unannotate(object client.Object, key string) {
	f.t.Helper()
	f.patch(object, `{"metadata":{"annotations":{%q:null}}}`, key)
}

func get[T any, P interface {
	*T
	client.Object
}](f *fixture, namespace, name string) P {
	f.t.Helper()
	object := P(new(T))
	f.Expect(adminOf(object, namespace).Get(f.ctx, client.ObjectKey{Namespace: namespace, Name: name}, object)).To(Succeed())
	return object
}

func (f *fixture) policy(name string, spec bootstrapv1.KopsMaintenancePolicySpec) *bootstrapv1.KopsMaintenancePolicy {
	spec.ClusterName = f.cluster.Name
	policy := &bootstrapv1.KopsMaintenancePolicy{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}, Spec: spec}
	f.create(policy)
	return policy
}
