package enroll

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/cluster-api/util/labels/format"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

// StoreGroups are the names of the instance groups in the state store. It is nil while they are not known.
type StoreGroups []string

func (g StoreGroups) lacks(name string) bool { return g != nil && !slices.Contains(g, name) }

func (s Settings) namedGroups() []string {
	return slices.DeleteFunc(slices.Clone(s.Groups), func(name string) bool { return name == controlplanev1.AllInstanceGroups })
}

// WantedGroups returns the instance groups that should have a KopsNodeGroup, given those that have one.
func (s Settings) WantedGroups(existing []string, nodes []*bootstrapv1.KopsNode, inStore StoreGroups) sets.Set[string] {
	wanted := sets.New(s.namedGroups()...)
	for _, n := range nodes {
		spec := &n.Spec
		if spec.InstanceGroup != "" && spec.Enrollment.Revision != "" && spec.Enrollment.State != bootstrapv1.EnrollmentUnenrolling {
			wanted.Insert(spec.InstanceGroup)
		}
	}
	for _, name := range existing {
		if s.enrollsAll() && !inStore.lacks(name) {
			wanted.Insert(name)
		}
	}
	return wanted
}

// DescribeGroup sets the metadata of a KopsNodeGroup, but for its name.
func (s Settings) DescribeGroup(group *bootstrapv1.KopsNodeGroup) {
	s.Own(&group.ObjectMeta)
	metav1.SetMetaDataLabel(&group.ObjectMeta, bootstrapv1.InstanceGroupLabel, format.MustFormatValue(group.Spec.InstanceGroup))
}
