package lab

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// CredentialsSecret, in each test's namespace, opens the lab's store.
const CredentialsSecret = "store"

const machineTemplate = "hosts"

// Template holds the objects of the released cluster template.
type Template struct {
	Cluster        *clusterv1.Cluster
	ControlPlane   *controlplanev1.KopsManagedControlPlane
	ConfigTemplate *bootstrapv1.KopsConfigTemplate
	Deployment     *clusterv1.MachineDeployment
}

// GenerateTemplate has clusterctl fill in the template of Version or ReleasedVersion, in a namespace
// named as the Cluster, and points the control plane at the lab's file server and that version's agent.
func GenerateTemplate(ctx context.Context, name, version string) (*Template, error) {
	variables := []string{
		"KOPS_STATE_STORE=" + StateStore, "KOPS_CLUSTER_NAME=" + KopsClusterName, "KOPS_INSTANCE_GROUP=" + InstanceGroup,
		"MACHINE_TEMPLATE_KIND=" + labMachineTemplate.Kind, "MACHINE_TEMPLATE_NAME=" + machineTemplate,
	}
	manifest, err := Clusterctl(ctx, variables, "generate", "cluster", name, "--target-namespace", name,
		"--from", "/lab/repository/bootstrap-kops/"+version+"/cluster-template-metal.yaml")
	if err != nil {
		return nil, err
	}
	t := &Template{}
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		decoded, kind, err := decoder.Decode([]byte(document), nil, nil)
		if err != nil {
			return nil, fmt.Errorf("decoding the template: %w", err)
		}
		switch o := decoded.(type) {
		case *clusterv1.Cluster:
			t.Cluster = o
		case *controlplanev1.KopsManagedControlPlane:
			t.ControlPlane = o
		case *bootstrapv1.KopsConfigTemplate:
			t.ConfigTemplate = o
		case *clusterv1.MachineDeployment:
			t.Deployment = o
		default:
			return nil, fmt.Errorf("the template has a %s, which the lab would not create", kind.Kind)
		}
	}

	nodeup, nodeupErr := published(nodeupPath)
	agent, agentErr := Agent(version)
	t.ControlPlane.Spec.Nodeup, t.ControlPlane.Spec.Agent = nodeup.Binary(), agent.Binary()
	t.ControlPlane.Spec.NodeupVersion = kopsVersion
	t.ControlPlane.Spec.KubernetesReleaseURL = ReleaseURL
	return t, errors.Join(nodeupErr, agentErr)
}

// Namespace is a test's namespace, marked so that the lab can remove it.
func Namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{runLabel: ""}}}
}

// Create creates the template's Cluster and control plane with what they need, but no workers.
func (l *Lab) Create(ctx context.Context, t *Template) error {
	name := t.Cluster.Name
	hosts := object(labMachineTemplate, name, machineTemplate)
	hosts.Object["spec"] = map[string]any{"template": map[string]any{"spec": map[string]any{}}}
	credentials := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: CredentialsSecret, Labels: map[string]string{"clusterctl.cluster.x-k8s.io/move": ""}},
		StringData: map[string]string{"accessKeyID": S3AccessKeyID, "secretAccessKey": S3SecretAccessKey, "endpoint": S3Endpoint},
	}
	for _, o := range []client.Object{Namespace(name), hosts, credentials, t.ControlPlane, t.Cluster} {
		if err := l.Management.Create(ctx, o); err != nil {
			return err
		}
	}
	return errors.Join(l.awaitOwner(ctx, t), l.Workload.Create(ctx, Namespace(name)))
}

// awaitOwner keeps touching the Cluster. Just after the CRDs were installed again, Cluster API's cache
// lacks the control plane, and it would not look again for 30 seconds.
func (l *Lab) awaitOwner(ctx context.Context, t *Template) error {
	return until(ctx, "Cluster API to find the control plane", func() error {
		found := &controlplanev1.KopsManagedControlPlane{}
		if err := l.Management.Get(ctx, client.ObjectKeyFromObject(t.ControlPlane), found); err != nil || len(found.OwnerReferences) > 0 {
			return err
		}
		touch := mergePatch(`{"metadata":{"annotations":{"lab.touched":%q}}}`, time.Now())
		return errors.Join(errors.New("it has no owner"), l.Management.Patch(ctx, t.Cluster.DeepCopy(), touch))
	})
}

// Remove deletes a test's Cluster as its owner would, then all else that the test left.
func (l *Lab) Remove(ctx context.Context, name string) error {
	var machines clusterv1.MachineList
	if err := l.Management.List(ctx, &machines, client.InNamespace(name)); err != nil {
		return err
	}
	_, err := Run(ctx, "kubectl", "delete", "clusters", "--all", "--timeout=2m", "--namespace", name)
	errs := []error{err, l.empty(ctx, name), client.IgnoreNotFound(l.Workload.Delete(ctx, Namespace(name)))}
	for _, machine := range machines.Items {
		// Cluster API leaves the Nodes of a Cluster that is deleted whole.
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: machine.Name}}
		errs = append(errs, Host(machine.Name).remove(ctx), client.IgnoreNotFound(l.Workload.Delete(ctx, node)))
	}
	return errors.Join(errs...)
}
