// Package lean makes the requests that a burst repeats for each Machine, and decodes no more of an answer than
// is used. Whole answers, with a Secret's data and each object's managed fields, take a sixth of the manager's time.
package lean

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
)

const onlyMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"

// API reaches the namespaced objects of the management cluster.
type API struct {
	cluster cluster.Cluster
	// clients holds a rest.Interface for each kind.
	clients sync.Map
}

// New returns an API that shares the manager's connection.
func New(management cluster.Cluster) *API { return &API{cluster: management} }

// Client returns c, except that Create and Status().Update, without options, leave the object as it was
// sent but for its UID, its resource version and its creation time.
func (a *API) Client(c client.Client) client.Client { return writer{c, a} }

// Reader returns the manager's live reader, except that of an unstructured object it gets only the UID, the
// annotations, the spec and the status. Their numbers are float64.
func (a *API) Reader() client.Reader { return reader{a.cluster.GetAPIReader(), a} }

type writer struct {
	client.Client
	api *API
}

func (w writer) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	if len(options) > 0 {
		return w.Client.Create(ctx, object, options...)
	}
	request, err := w.api.request(http.MethodPost, object, object.GetNamespace())
	if err != nil {
		return err
	}
	return write(ctx, request, object)
}

func (w writer) Status() client.SubResourceWriter { return statusWriter{w.Client.Status(), w.api} }

type statusWriter struct {
	client.SubResourceWriter
	api *API
}

func (w statusWriter) Update(ctx context.Context, object client.Object, options ...client.SubResourceUpdateOption) error {
	if len(options) > 0 {
		return w.SubResourceWriter.Update(ctx, object, options...)
	}
	request, err := w.api.request(http.MethodPut, object, object.GetNamespace())
	if err != nil {
		return err
	}
	return write(ctx, request.Name(object.GetName()).SubResource("status"), object)
}

func write(ctx context.Context, request *rest.Request, object client.Object) error {
	var answer struct {
		Metadata struct {
			UID               types.UID   `json:"uid"`
			ResourceVersion   string      `json:"resourceVersion"`
			CreationTimestamp metav1.Time `json:"creationTimestamp"`
		} `json:"metadata"`
	}
	if err := decode(request.SetHeader("Accept", onlyMetadata).Body(object).Do(ctx), &answer); err != nil {
		return err
	}
	object.SetUID(answer.Metadata.UID)
	object.SetResourceVersion(answer.Metadata.ResourceVersion)
	object.SetCreationTimestamp(answer.Metadata.CreationTimestamp)
	return nil
}

type reader struct {
	client.Reader
	api *API
}

func (r reader) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	into, ok := object.(*unstructured.Unstructured)
	if !ok {
		return r.Reader.Get(ctx, key, object, options...)
	}
	request, err := r.api.request(http.MethodGet, object, key.Namespace)
	if err != nil {
		return err
	}
	var answer struct {
		Metadata struct {
			UID         types.UID         `json:"uid"`
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
		Spec   map[string]any `json:"spec"`
		Status map[string]any `json:"status"`
	}
	if version := (&client.GetOptions{}).ApplyOptions(options).AsGetOptions().ResourceVersion; version != "" {
		request.Param("resourceVersion", version)
	}
	if err := decode(request.Name(key.Name).Do(ctx), &answer); err != nil {
		return err
	}
	into.SetNamespace(key.Namespace)
	into.SetName(key.Name)
	into.SetUID(answer.Metadata.UID)
	into.SetAnnotations(answer.Metadata.Annotations)
	into.Object["spec"], into.Object["status"] = answer.Spec, answer.Status
	return nil
}

func (a *API) request(method string, object client.Object, namespace string) (*rest.Request, error) {
	kind, err := apiutil.GVKForObject(object, a.cluster.GetScheme())
	if err != nil {
		return nil, err
	}
	mapping, err := a.cluster.GetRESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	ofKind, known := a.clients.Load(kind)
	if !known {
		_, isUnstructured := object.(*unstructured.Unstructured)
		made, err := apiutil.RESTClientForGVK(kind, false, isUnstructured, a.cluster.GetConfig(), serializer.NewCodecFactory(a.cluster.GetScheme()), a.cluster.GetHTTPClient())
		if err != nil {
			return nil, fmt.Errorf("making a client for %s: %w", kind.Kind, err)
		}
		ofKind, _ = a.clients.LoadOrStore(kind, made)
	}
	return ofKind.(rest.Interface).Verb(method).Namespace(namespace).Resource(mapping.Resource.Resource), nil
}

func decode[T any](result rest.Result, into *T) error {
	// Only Error gives the API server's own reason for a refusal.
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}
