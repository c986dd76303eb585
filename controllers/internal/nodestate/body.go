package nodestate

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// bodyMeta names a run's Secret, Role and RoleBinding in the workload cluster.
func bodyMeta(runID string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "capkops-run-" + runID}
}

// BodyOf returns where a run's body is.
func BodyOf(run *record.Run) node.BodyReference {
	meta := bodyMeta(run.ID)
	return node.BodyReference{Namespace: meta.Namespace, Name: meta.Name, SHA256: run.BodySHA256}
}

// SigningKey returns the key that signs the cluster's plans.
func (s *Scope) SigningKey(ctx context.Context) (ed25519.PrivateKey, error) {
	return secrets.LoadSigningKey(ctx, s.client.Cached, s.ControlPlane)
}

// ReportKey returns the key that authenticates the reports of a run which began under this signing key.
func ReportKey(signingKey ed25519.PrivateKey, runID string) []byte {
	mac := hmac.New(sha256.New, signingKey.Seed())
	mac.Write([]byte("capkops report key\n" + runID))
	return mac.Sum(nil)
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// CreateBody puts a body where that node alone may get it, and returns its digest.
func (s *Scope) CreateBody(ctx context.Context, runID string, n *corev1.Node, body node.Body) (string, error) {
	key, err := s.SigningKey(ctx)
	if err != nil {
		return "", err
	}
	workload, err := s.Workload(ctx)
	if err != nil {
		return "", err
	}
	body.Format, body.ReportKey = node.Format, ReportKey(key, runID)
	data, err := json.Marshal(body)
	if err != nil {
		return "", fmt.Errorf("encoding the body: %w", err)
	}
	meta := bodyMeta(runID)
	meta.Labels = map[string]string{"app.kubernetes.io/managed-by": "capkops"}
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: n.Name, UID: n.UID}}
	for _, object := range []client.Object{
		&rbacv1.Role{ObjectMeta: *meta.DeepCopy(), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{meta.Name}, Verbs: []string{"get"},
		}}},
		&rbacv1.RoleBinding{
			ObjectMeta: *meta.DeepCopy(),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: "system:node:" + n.Name}},
		},
		&corev1.Secret{ObjectMeta: *meta.DeepCopy(), Immutable: new(true), Data: map[string][]byte{node.BodySecretKey: data}},
	} {
		if err := workload.Create(ctx, object); err != nil {
			return "", fmt.Errorf("handing the work to Node %s: %w", n.Name, Explain(err))
		}
	}
	return digest(data), nil
}

// DeleteBody removes as much of a run's body as it can.
func (s *Scope) DeleteBody(ctx context.Context, runID string) error {
	workload, err := s.Workload(ctx)
	if err != nil {
		return err
	}
	meta := bodyMeta(runID)
	for _, object := range []client.Object{&rbacv1.RoleBinding{ObjectMeta: meta}, &rbacv1.Role{ObjectMeta: meta}, &corev1.Secret{ObjectMeta: meta}} {
		err = cmp.Or(err, client.IgnoreNotFound(workload.Delete(ctx, object)))
	}
	if err != nil {
		return fmt.Errorf("removing %s: %w", meta.Name, Explain(err))
	}
	return nil
}

// ReadReportKey returns the report key in a run's body, or nil if that is gone or was replaced.
func (s *Scope) ReadReportKey(ctx context.Context, run *record.Run) ([]byte, error) {
	workload, err := s.Workload(ctx)
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{ObjectMeta: bodyMeta(run.ID)}
	if err := workload.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", secret.Name, Explain(err))
	}
	var body struct {
		ReportKey []byte `json:"reportKey"`
	}
	if data := secret.Data[node.BodySecretKey]; digest(data) == run.BodySHA256 && json.Unmarshal(data, &body) == nil {
		return body.ReportKey, nil
	}
	return nil, nil
}
