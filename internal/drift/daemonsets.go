package drift

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
)

// DaemonSets is what the DaemonSet pods of a new node would be made from.
type DaemonSets struct {
	// CAs are the fingerprints of those that pods are given. It is empty if that is not known.
	CAs []string

	caChanged time.Time
	sets      map[types.NamespacedName]*appsv1.DaemonSet
	latest    map[types.UID]*appsv1.ControllerRevision
}

// NewDaemonSets takes a cluster's objects, of which rootCA is a kube-root-ca.crt or empty. It changes none.
func NewDaemonSets(sets []appsv1.DaemonSet, revisions []appsv1.ControllerRevision, rootCA *corev1.ConfigMap) DaemonSets {
	d := DaemonSets{
		CAs: protocol.CAFingerprints([]byte(rootCA.Data["ca.crt"])), caChanged: dataChanged(rootCA),
		sets: map[types.NamespacedName]*appsv1.DaemonSet{}, latest: map[types.UID]*appsv1.ControllerRevision{},
	}
	for i := range sets {
		if set := &sets[i]; set.DeletionTimestamp.IsZero() {
			d.sets[types.NamespacedName{Namespace: set.Namespace, Name: set.Name}] = set
		}
	}
	for i := range revisions {
		if owner := metav1.GetControllerOfNoCopy(&revisions[i]); owner != nil && (d.latest[owner.UID] == nil || d.latest[owner.UID].Revision < revisions[i].Revision) {
			d.latest[owner.UID] = &revisions[i]
		}
	}
	return d
}

// dataChanged is zero for data that is as it was created. The API server's own clock gives this
// time and that of each pod's creation.
func dataChanged(configMap *corev1.ConfigMap) (changed time.Time) {
	for _, entry := range configMap.ManagedFields {
		if entry.Time != nil && entry.Time.After(configMap.CreationTimestamp.Time) && entry.Time.After(changed) &&
			entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ca.crt"`)) {
			changed = entry.Time.Time
		}
	}
	return changed
}

// DaemonSetOf names the pod's DaemonSet, and is zero if it has none.
func DaemonSetOf(pod *corev1.Pod) types.NamespacedName {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
		return types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}
	}
	return types.NamespacedName{}
}

// OutdatedPod is a DaemonSet pod that a new node would not have, and that only its deletion replaces.
type OutdatedPod struct {
	types.NamespacedName
	// OldRevision says that its OnDelete DaemonSet has changed.
	OldRevision bool
	// OldCA says that the cluster's CAs have. Most clients read them only when they start.
	OldCA bool
}

// Judge reports whether a pod is outdated, and how.
func (d DaemonSets) Judge(pod *corev1.Pod) (OutdatedPod, bool) {
	set := d.sets[DaemonSetOf(pod)]
	if set == nil {
		return OutdatedPod{}, false
	}
	const hash = appsv1.DefaultDaemonSetUniqueLabelKey
	latest := d.latest[set.UID]
	outdated := OutdatedPod{
		NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		OldRevision:    set.Spec.UpdateStrategy.Type == appsv1.OnDeleteDaemonSetStrategyType && latest != nil && latest.Labels[hash] != pod.Labels[hash],
		OldCA:          !d.caChanged.IsZero() && !pod.CreationTimestamp.After(d.caChanged),
	}
	return outdated, outdated.OldRevision || outdated.OldCA
}

// Outdated returns those of the pods that are.
func (d DaemonSets) Outdated(pods []corev1.Pod) (outdated []OutdatedPod) {
	for i := range pods {
		if pod, is := d.Judge(&pods[i]); is {
			outdated = append(outdated, pod)
		}
	}
	return outdated
}

// KeptOffBy reports whether the taints would have kept a DaemonSet pod off its node. One that runs already stays.
func (d DaemonSets) KeptOffBy(pod *corev1.Pod, taints []bootstrapv1.Taint) bool {
	return d.sets[DaemonSetOf(pod)] != nil && slices.ContainsFunc(taints, func(taint bootstrapv1.Taint) bool { return repels(toCore(taint), &pod.Spec) })
}

// SelectsBy reports whether a pod's DaemonSet chooses its nodes by one of these labels.
func (d DaemonSets) SelectsBy(pod *corev1.Pod, keys []string) bool {
	set := d.sets[DaemonSetOf(pod)]
	if set == nil {
		return false
	}
	spec := &set.Spec.Template.Spec
	used := slices.Collect(maps.Keys(spec.NodeSelector))
	if affinity := spec.Affinity; affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, requirement := range term.MatchExpressions {
				used = append(used, requirement.Key)
			}
		}
	}
	return slices.ContainsFunc(used, func(key string) bool { return slices.Contains(keys, key) })
}

// RunsOn reports whether a DaemonSet replaces its pod on the Node.
func (d DaemonSets) RunsOn(name types.NamespacedName, n *corev1.Node) bool {
	set := d.sets[name]
	if set == nil {
		return false
	}
	spec := &set.Spec.Template.Spec
	selected, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: *spec}).Match(n)
	return selected && !slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool {
		return !IsConditionTaint(taint) && repels(taint, spec)
	})
}

func repels(taint corev1.Taint, spec *corev1.PodSpec) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !scheduling.TolerationsTolerateTaint(logr.Discard(), spec.Tolerations, &taint, true)
}

func describePods(pods []OutdatedPod) string {
	var described []string
	for _, pod := range pods {
		why := "was created before the cluster's CAs changed"
		if pod.OldRevision {
			why = "is of an earlier revision of its OnDelete DaemonSet"
		}
		described = append(described, fmt.Sprintf("pod %s %s", pod.NamespacedName, why))
	}
	return record.Summarize(described)
}
