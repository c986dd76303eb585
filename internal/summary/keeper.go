package summary

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// Annotation on a Secret holds the digest of the configuration that it sums up.
const Annotation = node.Prefix + "summary-of"

// grace covers the time between a summary being written and something referring to it.
const grace = time.Hour

// Keeper writes summaries, and deletes those that nothing refers to.
type Keeper struct {
	// Client should read from a cache, since Keep is called for every node.
	Client client.Client
	Clock  clock.PassiveClock
}

// Keep makes sure that the configuration has its summary. The control plane owns it, so that it
// is moved and deleted with the cluster.
func (k Keeper) Keep(ctx context.Context, cluster string, controlPlane *controlplanev1.KopsManagedControlPlane, in Input) error {
	digest := in.Configuration.Digest
	key := client.ObjectKey{Namespace: controlPlane.Namespace, Name: Name(cluster, digest)}
	kept := &corev1.Secret{}
	if err := k.Client.Get(ctx, key, kept, client.UnsafeDisableDeepCopy); err == nil {
		k.addTexts(ctx, kept, in)
		return nil
	} else if !apierrors.IsNotFound(err) {
		return err
	}
	sections, err := in.Summary()
	if err != nil {
		return err
	}
	maps.Copy(sections, in.texts(sections))
	err = k.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: key.Namespace, Name: key.Name,
			Labels:      map[string]string{clusterv1.ClusterNameLabel: cluster},
			Annotations: map[string]string{Annotation: digest},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: controlplanev1.GroupVersion.String(), Kind: "KopsManagedControlPlane", Name: controlPlane.Name, UID: controlPlane.UID,
			}},
		},
		Type: clusterv1.ClusterSecretType, Data: sections,
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("creating Secret %s: %w", key.Name, err)
	}
	return k.prune(ctx, key.Namespace, cluster, digest)
}

// addTexts completes a summary that the first release wrote. No upgrade waits for that.
func (k Keeper) addTexts(ctx context.Context, kept *corev1.Secret, in Input) {
	// One that has any must not be written back, since the cache has dropped them.
	if hasTexts(kept) || kept.Annotations[Annotation] != in.Configuration.Digest {
		return
	}
	texts := in.texts(kept.Data)
	if len(texts) == 0 {
		return
	}
	secret := kept.DeepCopy()
	maps.Copy(texts, secret.Data)
	secret.Data = texts
	if err := k.Client.Update(ctx, secret); err != nil && !apierrors.IsConflict(err) {
		log.FromContext(ctx).Error(err, "Cannot add the text of inline files to a summary", "Secret", kept.Name)
	}
}

func (k Keeper) prune(ctx context.Context, namespace, cluster, newest string) error {
	secrets, machines, configs := &corev1.SecretList{}, &clusterv1.MachineList{}, &bootstrapv1.KopsConfigList{}
	kopsNodes := &bootstrapv1.KopsNodeList{}
	for _, list := range []client.ObjectList{secrets, machines, configs, kopsNodes} {
		err := k.Client.List(ctx, list, client.InNamespace(namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster}, client.UnsafeDisableDeepCopy)
		if err != nil {
			return fmt.Errorf("looking for unused summaries: %w", err)
		}
	}
	used := sets.New(newest)
	for i := range secrets.Items {
		used.Insert(secrets.Items[i].Annotations[node.ConfigurationAnnotation])
	}
	for i := range machines.Items {
		used.Insert(upgradesOf(&machines.Items[i])...)
	}
	for i := range kopsNodes.Items {
		n := &kopsNodes.Items[i]
		used.Insert(upgradesOf(n)...).Insert(n.Spec.CreatedWith, n.Status.TargetConfiguration)
	}
	for i := range configs.Items {
		used.Insert(configs.Items[i].Status.TargetConfiguration)
	}
	var errs []error
	for i := range secrets.Items {
		secret := &secrets.Items[i]
		digest := secret.Annotations[Annotation]
		if secret.Name == Name(cluster, digest) && !used.Has(digest) && k.Clock.Since(secret.CreationTimestamp.Time) > grace {
			errs = append(errs, client.IgnoreNotFound(k.Client.Delete(ctx, secret.DeepCopy())))
		}
	}
	return errors.Join(errs...)
}

// upgradesOf returns the digests of a node's last upgrade and of the one that is under way.
func upgradesOf(holder metav1.Object) []string {
	digests := []string{holder.GetAnnotations()[node.ConfigurationAnnotation]}
	if record, err := bootstrapv1.MaintenanceOf(holder); err == nil && record.Run != nil {
		digests = append(digests, record.Run.Target.Digest)
	}
	return digests
}
