package maintenance

import (
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
)

// bodyMeta names a run's Secret, Role and RoleBinding in the workload cluster.
func bodyMeta(runID string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "capkops-run-" + runID}
}

func reportKey(signingKey ed25519.PrivateKey, runID string) []byte {
	mac := hmac.New(sha256.New, signingKey.Seed())
	mac.Write([]byte("capkops report key\n" + runID))
	return mac.Sum(nil)
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// createBody puts a body where that node alone may get it, and returns its digest.
func (p *pass) createBody(ctx context.Context, runID string, n *corev1.Node, body node.Body) (string, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return "", fmt.Errorf("encoding the body: %w", err)
	}
	meta := bodyMeta(runID)
	meta.Labels = map[string]string{"app.kubernetes.io/managed-by": "capkops"}
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID}}
	for _, object := range []client.Object{
		&corev1.Secret{ObjectMeta: *meta.DeepCopy(), Immutable: new(true), Data: map[string][]byte{node.BodySecretKey: data}},
		&rbacv1.Role{ObjectMeta: *meta.DeepCopy(), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{meta.Name}, Verbs: []string{"get"},
		}}},
		&rbacv1.RoleBinding{
			ObjectMeta: *meta.DeepCopy(),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "system:node:" + n.Name}},
		},
	} {
		if err := p.workload.Create(ctx, object); err != nil {
			return "", fmt.Errorf("handing the work to Node %s: %w", n.Name, err)
		}
	}
	return digest(data), nil
}

// deleteBody removes the Secret last, so that its absence shows that the rest is gone too.
func (p *pass) deleteBody(ctx context.Context, runID string) error {
	meta := bodyMeta(runID)
	for _, object := range []client.Object{&rbacv1.RoleBinding{ObjectMeta: meta}, &rbacv1.Role{ObjectMeta: meta}, &corev1.Secret{ObjectMeta: meta}} {
		if err := p.workload.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing %s: %w", meta.Name, err)
		}
	}
	return nil
}

// readReportKey returns a run's report key, and whether its Secret exists. Either the Secret or
// the signing key gives it, so a run can end although one was lost or replaced meanwhile.
func (p *pass) readReportKey(ctx context.Context, run *decide.Run, signingKey ed25519.PrivateKey) (key []byte, exists bool, err error) {
	secret := &corev1.Secret{ObjectMeta: bodyMeta(run.ID)}
	err = p.workload.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, false, fmt.Errorf("reading Secret %s: %w", secret.Name, err)
	}
	exists = err == nil
	var body struct {
		ReportKey []byte `json:"reportKey"`
	}
	if data := secret.Data[node.BodySecretKey]; digest(data) == run.BodySHA256 && json.Unmarshal(data, &body) == nil {
		return body.ReportKey, exists, nil
	}
	if signingKey != nil {
		key = reportKey(signingKey, run.ID)
	}
	return key, exists, nil
}
