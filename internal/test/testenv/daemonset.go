package testenv

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// DaemonSet is one together with what its controller would make, since the API server runs alone.
type DaemonSet struct {
	*appsv1.DaemonSet
	client   client.Client
	revision int64
}

// NewDaemonSet creates one with its first revision.
func NewDaemonSet(ctx context.Context, c client.Client, key client.ObjectKey, strategy appsv1.DaemonSetUpdateStrategyType, tolerations ...corev1.Toleration) (*DaemonSet, error) {
	labels := map[string]string{"app": key.Name}
	d := &DaemonSet{client: c, DaemonSet: &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels}, UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: strategy},
			// With no grace period a pod needs no kubelet to end.
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				Tolerations: tolerations, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "c", Image: "i"}},
			}},
		},
	}}
	if err := c.Create(ctx, d.DaemonSet); err != nil {
		return nil, err
	}
	return d, d.Revise(ctx)
}

func (d *DaemonSet) owned(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: d.Namespace, Name: name,
		Labels:          map[string]string{"app": d.Name, appsv1.DefaultDaemonSetUniqueLabelKey: fmt.Sprint("hash", d.revision)},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))},
	}
}

// Revise adds a revision, as a change of the template does.
func (d *DaemonSet) Revise(ctx context.Context) error {
	d.revision++
	return d.client.Create(ctx, &appsv1.ControllerRevision{
		ObjectMeta: d.owned(fmt.Sprint(d.Name, "-", d.revision)), Revision: d.revision, Data: runtime.RawExtension{Raw: []byte("{}")},
	})
}

// Start creates a pod of the latest revision, which is not ready yet.
func (d *DaemonSet) Start(ctx context.Context, name, nodeName string) (*corev1.Pod, error) {
	pod := &corev1.Pod{ObjectMeta: d.owned(name), Spec: *d.Spec.Template.Spec.DeepCopy()}
	pod.Labels["pod-template-generation"], pod.Spec.NodeName = fmt.Sprint(d.revision), nodeName
	return pod, d.client.Create(ctx, pod)
}

// PublishCAs writes the ConfigMap that gives pods their CAs, as the controller manager does.
func PublishCAs(ctx context.Context, c client.Client, bundle []byte) (*corev1.ConfigMap, error) {
	published := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-root-ca.crt"}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, published, func() error {
		published.Data = map[string]string{"ca.crt": string(bundle)}
		return nil
	})
	return published, err
}

// NextSecond returns once the API server, which keeps times to the second, would tell a write from the last.
func NextSecond() { time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) }
