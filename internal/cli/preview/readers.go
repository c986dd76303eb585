package preview

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/daemonsets"
	"github.com/capkops/capkops/internal/drain"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/preflight"
)

var errNoFirstConfiguration = errors.New("the bootstrap Secret cannot be read, and nothing else says what the node was provisioned with")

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

func newSecretReader(reader client.Reader, cluster client.ObjectKey, machines []*machine) *secretReader {
	r := &secretReader{Reader: reader, cluster: cluster, bootstrap: map[string]bool{}, known: map[string]secretAnswer{}, listed: len(machines) < 2}
	for _, m := range machines {
		r.bootstrap[capi.KopsConfigName(m.Machine)] = true
	}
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

// workload reads the pods and the DaemonSets at most once each, and only if they are needed.
type workload struct {
	reader     client.Reader
	err        error
	pods       func() (map[string][]corev1.Pod, error)
	daemonSets func() (drift.DaemonSets, error)
}

func newWorkload(ctx context.Context, config *rest.Config) *workload {
	if config == nil {
		return &workload{err: errors.New("the workload cluster cannot be read")}
	}
	w := &workload{}
	w.reader, w.err = client.New(config, client.Options{})
	w.pods = sync.OnceValues(func() (map[string][]corev1.Pod, error) { return drain.PodsByNode(ctx, w.reader) })
	w.daemonSets = sync.OnceValues(func() (drift.DaemonSets, error) { return daemonsets.Read(ctx, w.reader) })
	return w
}

func (w *workload) podsOn(_ context.Context, nodeName string) (preflight.Pods, error) {
	if w.err != nil {
		return preflight.Pods{}, w.err
	}
	sets, err := w.daemonSets()
	if err != nil {
		return preflight.Pods{}, err
	}
	pods, err := w.pods()
	return preflight.Pods{Items: pods[nodeName], DaemonSets: sets}, err
}
