package released

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// Snapshot is a cluster between two reconciles of the release's maintenance controller. Its objects
// have their UIDs and status, and no resource version. Upgrades go from v1.33.4 to v1.34.3, whose
// configuration has the digest "digest-v1.34.3".
type Snapshot struct {
	Name string `json:"-"`
	// Now is the manager's clock.
	Now time.Time `json:"now"`

	Cluster      *clusterv1.Cluster                      `json:"cluster"`
	ControlPlane *controlplanev1.KopsManagedControlPlane `json:"controlPlane"`
	SigningKey   *corev1.Secret                          `json:"signingKey"`
	Deployment   *clusterv1.MachineDeployment            `json:"deployment"`
	Policies     []*bootstrapv1.KopsMaintenancePolicy    `json:"policies"`
	Packages     []*bootstrapv1.KopsPackage              `json:"packages"`
	Bundles      []*bootstrapv1.KopsPackageBundle        `json:"bundles"`
	Workers      []Worker                                `json:"workers"`

	Pods                 []*corev1.Pod                   `json:"pods"`
	ReplicaSets          []*appsv1.ReplicaSet            `json:"replicaSets"`
	PodDisruptionBudgets []*policyv1.PodDisruptionBudget `json:"podDisruptionBudgets"`
}

// Worker is a Machine and what belongs to it.
type Worker struct {
	Machine *clusterv1.Machine      `json:"machine"`
	Config  *bootstrapv1.KopsConfig `json:"config"`
	Node    *corev1.Node            `json:"node"`
	// Applied counts the runs that had begun to change the host.
	Applied int `json:"applied"`

	// Secret holds the body of the run's plan. All three are nil without one.
	Secret      *corev1.Secret      `json:"secret"`
	Role        *rbacv1.Role        `json:"role"`
	RoleBinding *rbacv1.RoleBinding `json:"roleBinding"`
}

// Snapshots returns a new copy of every snapshot, in the order of their names.
func Snapshots(t testing.TB) []Snapshot {
	t.Helper()
	var snapshots []Snapshot
	for _, name := range names(t, "maintenance") {
		snapshots = append(snapshots, SnapshotNamed(t, name))
	}
	return snapshots
}

// SnapshotNamed returns a new copy of testdata/maintenance/<name>.json.
func SnapshotNamed(t testing.TB, name string) Snapshot {
	t.Helper()
	snapshot := Snapshot{Name: name}
	load(t, "maintenance", name, &snapshot)
	return snapshot
}
