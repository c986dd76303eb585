package snapshot

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/preflight"
)

// ErrNoFirstConfiguration is why what a node has installed is not known.
var ErrNoFirstConfiguration = errors.New("the bootstrap Secret cannot be read, and nothing else says what the node was provisioned with")

// Installed returns the digest of the configuration that the node has, or nothing if its bootstrap Secret or its KopsNode does not say.
func (w Worker) Installed(ctx context.Context, judge *preflight.Judge) (string, error) {
	if digest := w.Holder.GetAnnotations()[node.ConfigurationAnnotation]; digest != "" {
		return digest, nil
	}
	if w.Machine() != nil && Condition(w.Config, bootstrapv1.UpToDateCondition).Status == metav1.ConditionTrue {
		return w.Config.Status.TargetConfiguration, nil
	}
	return judge.CreatedWith(ctx, w.Holder)
}

// secretReader is to the preflight checks what the manager's cache is. It gets each summary once,
// and the metadata of all bootstrap Secrets by one list.
type secretReader struct {
	client.Reader
	cluster   client.ObjectKey
	bootstrap map[string]bool
	listed    bool
	// denied is the answer for one bootstrap Secret, which is taken for all.
	denied error
	known  map[string]secretAnswer
}

type secretAnswer struct {
	secret corev1.Secret
	err    error
}

// NewSecretReader returns a reader that remembers the Secrets which it has read for the workers.
func NewSecretReader(reader client.Reader, cluster client.ObjectKey, workers []Worker) client.Reader {
	r := &secretReader{Reader: reader, cluster: cluster, bootstrap: map[string]bool{}, known: map[string]secretAnswer{}}
	for _, w := range workers {
		if w.Machine() != nil {
			r.bootstrap[capi.KopsConfigName(w.Holder)] = true
		}
	}
	r.listed = len(r.bootstrap) < 2
	return r
}

func (r *secretReader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	secret, ok := object.(*corev1.Secret)
	if !ok {
		return r.Reader.Get(ctx, key, object, options...)
	}
	if r.bootstrap[key.Name] {
		if r.listOnce(ctx); r.denied != nil {
			return r.denied
		}
	}
	answer, known := r.known[key.Name]
	if !known {
		answer.err = r.Reader.Get(ctx, key, &answer.secret, options...)
		if r.known[key.Name] = answer; r.bootstrap[key.Name] && apierrors.IsForbidden(answer.err) {
			r.denied = answer.err
		}
	}
	*secret = answer.secret
	return answer.err
}

func (r *secretReader) listOnce(ctx context.Context) {
	if r.listed {
		return
	}
	r.listed = true
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}}
	// A user who may only get Secrets gets them one by one.
	_ = r.List(ctx, list, client.InNamespace(r.cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: r.cluster.Name})
	for _, item := range list.Items {
		if r.bootstrap[item.Name] {
			r.known[item.Name] = secretAnswer{secret: corev1.Secret{ObjectMeta: item.ObjectMeta}}
		}
	}
}
