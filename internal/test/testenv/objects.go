package testenv

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// Create creates the objects in order.
func (s *APIServer) Create(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := s.Client.Create(ctx, object); err != nil {
			return fmt.Errorf("creating %T %s: %w", object, object.GetName(), err)
		}
	}
	return nil
}

// ManagerUserName is the name of the ManagerUser.
const ManagerUserName = "capkops-manager"

// ManagerUser returns a user with the ClusterRole that a release gives the manager, and no more.
func (s *APIServer) ManagerUser(ctx context.Context) (*envtest.AuthenticatedUser, error) {
	dirs, err := ModuleDirs("github.com/capkops/capkops")
	if err != nil {
		return nil, err
	}
	manifest, err := os.ReadFile(filepath.Join(dirs[0], "config/rbac/role.yaml"))
	if err != nil {
		return nil, err
	}
	role := &rbacv1.ClusterRole{}
	if err := yaml.UnmarshalStrict(manifest, role); err != nil {
		return nil, err
	}
	if err := s.Create(ctx, role, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: ManagerUserName},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: ManagerUserName}},
	}); err != nil {
		return nil, err
	}
	return s.Env.AddUser(envtest.User{Name: ManagerUserName}, s.Config)
}

// NewCluster returns a Cluster and its control plane, both called name.
func NewCluster(namespace, name string, spec controlplanev1.KopsManagedControlPlaneSpec) (*clusterv1.Cluster, *controlplanev1.KopsManagedControlPlane) {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
	return &clusterv1.Cluster{ObjectMeta: meta, Spec: clusterv1.ClusterSpec{
			ControlPlaneRef: clusterv1.ContractVersionedObjectReference{APIGroup: controlplanev1.GroupVersion.Group, Kind: "KopsManagedControlPlane", Name: name},
		}},
		&controlplanev1.KopsManagedControlPlane{ObjectMeta: meta, Spec: spec}
}

// MachineSpec returns the spec of a Machine whose config and placeholder are both called name.
func MachineSpec(cluster *clusterv1.Cluster, configKind, placeholderKind, name string) clusterv1.MachineSpec {
	_, infrastructure := Placeholder(placeholderKind, cluster.Namespace, name)
	return clusterv1.MachineSpec{
		ClusterName:       cluster.Name,
		InfrastructureRef: infrastructure,
		Bootstrap: clusterv1.Bootstrap{
			ConfigRef: clusterv1.ContractVersionedObjectReference{APIGroup: bootstrapv1.GroupVersion.Group, Kind: configKind, Name: name},
		},
	}
}

// NewDeployment returns a MachineDeployment with no version, and the two templates that it needs.
func NewDeployment(cluster *clusterv1.Cluster, name string, replicas int32, spec bootstrapv1.KopsConfigSpec) (*clusterv1.MachineDeployment, []client.Object) {
	meta := metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name}
	placeholder, _ := Placeholder(PlaceholderMachineTemplate, cluster.Namespace, name)
	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: meta}
	template.Spec.Template.Spec = spec
	return &clusterv1.MachineDeployment{ObjectMeta: meta, Spec: clusterv1.MachineDeploymentSpec{
		ClusterName: cluster.Name,
		Replicas:    &replicas,
		Selector:    metav1.LabelSelector{MatchLabels: map[string]string{clusterv1.ClusterNameLabel: cluster.Name}},
		Template:    clusterv1.MachineTemplateSpec{Spec: MachineSpec(cluster, "KopsConfigTemplate", PlaceholderMachineTemplate, name)},
	}}, []client.Object{placeholder, template}
}
