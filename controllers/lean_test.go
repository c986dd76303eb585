package controllers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/controllers/internal/lean"
)

func TestLeanRequestsAgreeWithWholeOnes(t *testing.T) {
	t.Parallel()
	g, ctx := NewWithT(t), t.Context()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "lean-"}}
	g.Expect(api.Create(ctx, namespace)).To(Succeed())
	management, err := cluster.New(api.Config, func(o *cluster.Options) { o.Scheme = api.Scheme })
	g.Expect(err).NotTo(HaveOccurred())
	writer, reader := lean.New(management).Client(api.Client), lean.New(management).Reader()
	key := client.ObjectKey{Namespace: namespace.Name, Name: "a"}
	named := metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Annotations: map[string]string{"team": "blue"}}

	secret, stored := &corev1.Secret{ObjectMeta: named, Data: map[string][]byte{"value": []byte("data")}}, &corev1.Secret{}
	g.Expect(writer.Create(ctx, secret)).To(Succeed())
	g.Expect(reader.Get(ctx, key, stored)).To(Succeed())
	g.Expect(secret).To(And(HaveField("UID", stored.UID), HaveField("ResourceVersion", stored.ResourceVersion),
		HaveField("CreationTimestamp.Time", BeTemporally("==", stored.CreationTimestamp.Time)), HaveField("Data", stored.Data)))
	g.Expect(writer.Create(ctx, &corev1.Secret{ObjectMeta: named})).To(MatchError(apierrors.IsAlreadyExists, "IsAlreadyExists"))

	// No manager touches it, since it has no owner.
	config := &bootstrapv1.KopsConfig{ObjectMeta: named, Spec: bootstrapv1.KopsConfigSpec{InstanceGroup: "nodes"}}
	g.Expect(writer.Create(ctx, config)).To(Succeed())
	stale := config.DeepCopy()
	for _, name := range []string{"first", "second"} {
		config.Status.DataSecretName = name
		g.Expect(writer.Status().Update(ctx, config)).To(Succeed())
	}
	g.Expect(writer.Status().Update(ctx, stale)).To(MatchError(apierrors.IsConflict, "IsConflict"))
	config.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: "Maybe"}}
	g.Expect(writer.Status().Update(ctx, config)).To(MatchError(ContainSubstring(`Unsupported value: "Maybe"`)))

	got := &unstructured.Unstructured{}
	got.SetGroupVersionKind(bootstrapv1.GroupVersion.WithKind("KopsConfig"))
	g.Expect(reader.Get(ctx, key, got)).To(Succeed())
	g.Expect(got).To(And(HaveField("GetUID()", config.UID), HaveField("GetAnnotations()", named.Annotations)))
	g.Expect(got.Object).To(And(HaveKeyWithValue("spec", HaveKeyWithValue("instanceGroup", "nodes")), HaveKeyWithValue("status", HaveKeyWithValue("dataSecretName", "second"))))
	g.Expect(reader.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: "b"}, got)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
	got.SetKind("Uninstalled")
	g.Expect(reader.Get(ctx, key, got)).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
}
