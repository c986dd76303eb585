package generate

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cloud"
)

// groupLabelKey names an object's instance group, as it does a Node's.
const groupLabelKey = "kops.k8s.io/instancegroup"

var controlPlaneKind = controlplanev1.GroupVersion.WithKind("KopsManagedControlPlane")

// object is a manifest of any kind.
type object struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            cloud.Spec        `json:"spec"`
}

type template struct {
	Template struct {
		Spec cloud.Spec `json:"spec"`
	} `json:"template"`
}

func templateOf(spec cloud.Spec) (t template) {
	t.Template.Spec = spec
	return t
}

func (o *object) reference() clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: o.GroupVersionKind().Group, Kind: o.Kind, Name: o.Metadata.Name}
}

// builder collects objects, each after those that it refers to.
type builder struct {
	options        Options
	store          *Store
	kinds          cloud.Kinds
	kopsName, name string
	// existing is empty unless an update has read the management cluster.
	existing  *existingObjects
	input     cloud.Input
	generator cloud.Generator
	names     names

	objects  []*object
	warnings []string
	// replacements become warnings once it is sure that the update will be printed.
	replacements []string
}

func (b *builder) warn(format string, args ...any) {
	if warning := cloud.OneLine(fmt.Sprintf(format, args...)); !slices.Contains(b.warnings, warning) {
		b.warnings = append(b.warnings, warning)
	}
}

// add adds an object of a group, or of the whole cluster if group is empty.
func (b *builder) add(kind schema.GroupVersionKind, name, group string, spec cloud.Spec) *object {
	added := &object{Metadata: metav1.ObjectMeta{Name: name, Namespace: b.options.Namespace}, Spec: spec}
	added.SetGroupVersionKind(kind)
	if group != "" {
		added.Metadata.Labels = b.labels(group)
	}
	if !b.options.TemplatesOnly || kind == b.kinds.MachineTemplate {
		b.objects = append(b.objects, added)
	}
	return added
}

func (b *builder) labels(group string) map[string]string {
	return map[string]string{clusterv1.ClusterNameLabel: b.name, groupLabelKey: labelValue(group)}
}

func (b *builder) addCluster(ctx context.Context) error {
	spec, err := b.generator.Cluster(ctx, b.existing.infrastructure)
	if err != nil {
		return err
	}
	infrastructure := b.add(b.kinds.Cluster, b.name, "", spec)
	// The provider then neither changes the network nor deletes it.
	infrastructure.Metadata.Annotations = map[string]string{clusterv1.ManagedByAnnotation: bootstrapv1.ManagedBy}

	controlPlane := b.add(controlPlaneKind, b.name, "", b.controlPlaneSpec())
	b.add(clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind), b.name, "", clusterv1.ClusterSpec{
		InfrastructureRef: infrastructure.reference(), ControlPlaneRef: controlPlane.reference(),
	})
	return nil
}

// controlPlaneSpec keeps what the owner or an earlier flag has set, which an update must not take away.
func (b *builder) controlPlaneSpec() controlplanev1.KopsManagedControlPlaneSpec {
	own := b.existing.controlPlane
	own.ClusterName, own.StateStore.URL = b.kopsName, b.store.url
	own.StateStore.CredentialsSecretName = cmp.Or(b.options.CredentialsSecret, own.StateStore.CredentialsSecretName)
	if len(b.store.apiAddresses) > 0 {
		own.APIAddresses = b.store.apiAddresses
	}
	return own
}

func (b *builder) header(unset []cloud.Variable) []byte {
	var out bytes.Buffer
	comment := func(format string, args ...any) {
		out.WriteString("# " + cloud.OneLine(fmt.Sprintf(format, args...)) + "\n")
	}
	comment("Written by capkops generate for the kOps cluster %s.", b.kopsName)
	switch {
	case b.options.Enroll && b.options.Update:
	case b.options.Enroll:
		comment("Applying this over a Cluster that has Machines cuts them off from their infrastructure: add --update for that.")
	case b.options.Update:
		comment("It has no replica counts, so applying it leaves those as they are.")
	case !b.options.TemplatesOnly:
		comment("Every MachineDeployment has replicas: 0. Applying this over one that has Machines deletes them: use --update for that.")
	}
	for _, variable := range unset {
		comment("VARIABLE %s is %s.", variable.Name, variable.Meaning)
	}
	return out.Bytes()
}

func (b *builder) encode() ([]byte, error) {
	var out bytes.Buffer
	for _, o := range b.objects {
		document, err := yaml.Marshal(o)
		if err != nil {
			return nil, fmt.Errorf("encoding %s %s: %w", o.Kind, o.Metadata.Name, err)
		}
		out.WriteString("---\n")
		out.Write(document)
	}
	return out.Bytes(), nil
}
