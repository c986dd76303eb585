// Package secrets reads and writes the Secrets that capkops's objects own.
package secrets

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// No Secret is ever deleted, but an API server that enforces owner references lets only those who
// may delete an object change its owners.
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;update;delete

// Client reaches Secrets through a cache that holds only those with the cluster-name label.
type Client struct {
	Client client.Client
	Live   client.Reader
}

// Owner is the object that controls a Secret, and the Cluster that both belong to.
type Owner struct {
	Object      client.Object
	Kind        schema.GroupVersionKind
	ClusterName string
}

// Content is what an Owner puts in a Secret. Other annotations are left as they are.
type Content struct {
	Annotations map[string]string
	Data        map[string][]byte
}

// Cached returns the Secret, or nil if the cache lacks it.
func (s Client) Cached(ctx context.Context, key client.ObjectKey) (*corev1.Secret, error) {
	return get(ctx, s.Client, key)
}

// Get returns the Secret, or nil if it truly does not exist.
func (s Client) Get(ctx context.Context, key client.ObjectKey) (*corev1.Secret, error) {
	if secret, err := s.Cached(ctx, key); secret != nil || err != nil {
		return secret, err
	}
	return get(ctx, s.Live, key)
}

func get(ctx context.Context, reader client.Reader, key client.ObjectKey) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	if err := reader.Get(ctx, key, secret); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", key.Name, err)
	}
	return secret, nil
}

// Create makes a Secret that the owner controls.
func (s Client) Create(ctx context.Context, owner Owner, name string, content Content) (*corev1.Secret, error) {
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: owner.Object.GetNamespace(), Name: name},
		Type:       clusterv1.ClusterSecretType,
	}
	owner.fill(secret, content)
	if err := s.Client.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("creating Secret %s: %w", name, err)
	}
	return secret, nil
}

// Update gives the Secret the content, and fixes its owner reference and label. With no content
// it only fixes. It writes nothing if nothing would change, and reports whether it wrote.
func (s Client) Update(ctx context.Context, owner Owner, secret *corev1.Secret, content Content) (bool, error) {
	before, same := secret.ObjectMeta.DeepCopy(), content.Data == nil || Holds(secret, content.Data)
	owner.fill(secret, content)
	if same && equality.Semantic.DeepEqual(*before, secret.ObjectMeta) {
		return false, nil
	}
	if isShrunken(secret) {
		// If this is of another version than the cache's, the update fails as a conflict.
		whole := &corev1.Secret{}
		if err := s.Live.Get(ctx, client.ObjectKeyFromObject(secret), whole); err != nil {
			return false, fmt.Errorf("reading Secret %s: %w", secret.Name, err)
		}
		secret.Data = whole.Data
	}
	if err := s.Client.Update(ctx, secret); err != nil {
		return false, fmt.Errorf("updating Secret %s: %w", secret.Name, err)
	}
	return true, nil
}

// Controls reports whether the Secret's controller is the owner. UIDs are not compared, because
// a restore from backup changes them.
func (o Owner) Controls(secret *corev1.Secret) bool {
	controller := metav1.GetControllerOfNoCopy(secret)
	return controller != nil && o.is(*controller)
}

// MayClaim reports whether the owner controls the Secret, or nothing does and it has the
// annotation that the owner writes.
func (o Owner) MayClaim(secret *corev1.Secret, annotation string) bool {
	return o.Controls(secret) || metav1.GetControllerOfNoCopy(secret) == nil && metav1.HasAnnotation(secret.ObjectMeta, annotation)
}

func (o Owner) is(ref metav1.OwnerReference) bool {
	return ref.Name == o.Object.GetName() && schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == o.Kind.GroupKind()
}

func (o Owner) fill(secret *corev1.Secret, content Content) {
	ref := *metav1.NewControllerRef(o.Object, o.Kind)
	if i := slices.IndexFunc(secret.OwnerReferences, o.is); i >= 0 {
		secret.OwnerReferences[i] = ref
	} else {
		secret.OwnerReferences = append(secret.OwnerReferences, ref)
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, clusterv1.ClusterNameLabel, o.ClusterName)
	for key, value := range content.Annotations {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
	}
	if content.Data != nil {
		secret.Data = maps.Clone(content.Data)
	}
}
