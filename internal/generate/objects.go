package generate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/launch"
)

// object is a manifest of any kind.
type object struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            any               `json:"spec"`

	// group is the worker group that the object is for.
	group string
}

type template struct {
	Template struct {
		Spec any `json:"spec"`
	} `json:"template"`
}

func templateOf(spec any) (t template) {
	t.Template.Spec = spec
	return t
}

func (o *object) reference() clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: o.GroupVersionKind().Group, Kind: o.Kind, Name: o.Metadata.Name}
}

// builder collects objects, each after those that it refers to.
type builder struct {
	options        Options
	cloud          cloud
	kopsName, name string
	objects        []*object
}

func (b *builder) add(kind schema.GroupVersionKind, name, group string, spec any) *object {
	added := &object{Metadata: metav1.ObjectMeta{Name: name, Namespace: b.options.Namespace}, Spec: spec, group: group}
	added.SetGroupVersionKind(kind)
	b.objects = append(b.objects, added)
	return added
}

func (b *builder) addCluster() {
	if b.options.TemplatesOnly {
		return
	}
	kind, spec := b.cloud.cluster()
	infrastructure := b.add(kind, b.name, "", spec)
	// The provider then neither changes the network nor deletes it.
	infrastructure.Metadata.Annotations = map[string]string{clusterv1.ManagedByAnnotation: bootstrapv1.ManagedBy}
	controlPlane := b.add(controlplanev1.GroupVersion.WithKind("KopsManagedControlPlane"), b.name, "", controlplanev1.KopsManagedControlPlaneSpec{
		ClusterName: b.kopsName, APIAddresses: b.options.APIAddresses,
		StateStore: controlplanev1.StateStore{URL: b.options.StateStore, CredentialsSecretName: b.options.CredentialsSecret},
	})
	b.add(clusterv1.GroupVersion.WithKind(clusterv1.ClusterKind), b.name, "", clusterv1.ClusterSpec{
		InfrastructureRef: infrastructure.reference(), ControlPlaneRef: controlPlane.reference(),
	})
}

// addGroup adds a MachineDeployment for each placement, since one has only one failure domain.
func (b *builder) addGroup(group *launch.Group) error {
	name := dnsName(longestDeployment, b.name, group.Name)
	var config *object
	if !b.options.TemplatesOnly {
		spec := bootstrapv1.KopsConfigSpec{InstanceGroup: group.Name}
		if group.HasDockerConfig {
			spec.ConfigSource = bootstrapv1.ConfigSourceServed
		}
		config = b.add(bootstrapv1.GroupVersion.WithKind("KopsConfigTemplate"), name, group.Name, templateOf(spec))
	}
	for i, placement := range group.Placements {
		deploymentName := name
		if !strings.HasSuffix(group.Name, placement.Name) || len(group.Placements) > 1 {
			deploymentName = dnsName(longestDeployment, b.name, group.Name, placement.Name)
		}
		machine := b.cloud.machine(group, placement)
		content, err := json.Marshal(machine.spec)
		if err != nil {
			return fmt.Errorf("encoding a machine template: %w", err)
		}
		// The providers refuse changes to a template, so other content gets another name.
		machines := b.add(machine.kind, deploymentName+"-"+digest(content), group.Name, templateOf(machine.spec))
		if b.options.TemplatesOnly {
			continue
		}
		labels := map[string]string{clusterv1.ClusterNameLabel: b.name, clusterv1.MachineDeploymentNameLabel: deploymentName}
		deployment := b.add(clusterv1.GroupVersion.WithKind("MachineDeployment"), deploymentName, group.Name, clusterv1.MachineDeploymentSpec{
			ClusterName: b.name, Replicas: new(int32(0)), Selector: metav1.LabelSelector{MatchLabels: labels},
			Template: clusterv1.MachineTemplateSpec{ObjectMeta: clusterv1.ObjectMeta{Labels: labels}, Spec: clusterv1.MachineSpec{
				ClusterName: b.name, FailureDomain: machine.zone,
				Bootstrap: clusterv1.Bootstrap{ConfigRef: config.reference()}, InfrastructureRef: machines.reference(),
			}},
		})
		deployment.Metadata.Labels = map[string]string{clusterv1.ClusterNameLabel: b.name}
		deployment.Metadata.Annotations = autoscalerAnnotations(group, i, machine)
	}
	return nil
}

const capacityPrefix = "capacity.cluster-autoscaler.kubernetes.io/"

func autoscalerAnnotations(group *launch.Group, placement int, m machine) map[string]string {
	labels := map[string]string{"topology.kubernetes.io/region": group.Region, "topology.kubernetes.io/zone": m.zone, "node.kubernetes.io/instance-type": m.instanceType}
	maps.Copy(labels, m.labels)
	maps.Copy(labels, group.Labels)
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	annotations := map[string]string{
		clusterv1.AutoscalerMinSizeAnnotation: fmt.Sprint(share(group.MinSize, placement, len(group.Placements))),
		clusterv1.AutoscalerMaxSizeAnnotation: fmt.Sprint(share(group.MaxSize, placement, len(group.Placements))),
		capacityPrefix + "labels":             strings.Join(pairs, ","),
		capacityPrefix + "ephemeral-disk":     fmt.Sprintf("%dGi", group.RootVolume.SizeGiB),
	}
	if len(group.Taints) > 0 {
		annotations[capacityPrefix+"taints"] = strings.Join(group.Taints, ",")
	}
	if group.MaxPods > 0 {
		annotations[capacityPrefix+"maxPods"] = fmt.Sprint(group.MaxPods)
	}
	for key, value := range m.capacity {
		annotations[capacityPrefix+key] = value
	}
	return annotations
}

// share is the i-th of n nearly equal parts of total, the larger ones first.
func share(total int32, i, n int) int { return (int(total) + n - 1 - i) / n }

func (b *builder) encode(unset []Variable) ([]byte, error) {
	var out bytes.Buffer
	comment := func(format string, args ...any) { out.WriteString("# " + oneLine(fmt.Sprintf(format, args...)) + "\n") }
	comment("Written by capkops generate for the kOps cluster %s.", b.kopsName)
	if !b.options.TemplatesOnly {
		comment("Every MachineDeployment has replicas: 0. Applying this over one that has Machines deletes them.")
	}
	for _, variable := range unset {
		comment("VARIABLE %s is %s.", variable.Name, variable.Meaning)
	}
	groupOf := map[string]string{}
	for _, o := range b.objects {
		id := o.Kind + " " + o.Metadata.Name
		if other, taken := groupOf[id]; taken {
			return nil, fmt.Errorf("instance groups %s and %s both give %s: generate them one at a time, and rename one's objects", other, o.group, id)
		}
		groupOf[id] = o.group
		document, err := yaml.Marshal(o)
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", id, err)
		}
		out.WriteString("---\n")
		out.Write(document)
	}
	return out.Bytes(), nil
}
