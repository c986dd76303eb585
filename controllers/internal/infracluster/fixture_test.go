package infracluster_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

var strict = client.FieldValidation(metav1.FieldValidationStrict)

// fixture is one test's namespace and manifests.
type fixture struct {
	*WithT
	t         *testing.T
	ctx       context.Context
	namespace string
	objects   []*unstructured.Unstructured
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{WithT: NewWithT(t), t: t, ctx: t.Context()}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	f.Expect(api.Create(f.ctx, namespace)).To(Succeed())
	f.namespace = namespace.Name
	return f
}

// withProviders must be how a test begins, since the first test needs the CRDs to be missing.
func withProviders(t *testing.T) *fixture {
	t.Parallel()
	NewWithT(t).Expect(installProviders()).To(Succeed())
	return newFixture(t)
}

func (f *fixture) load(manifests []byte) *fixture {
	f.objects = nil
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifests), 4096); ; {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return f
		}
		f.Expect(err).NotTo(HaveOccurred())
		if object.Object != nil {
			object.SetNamespace(f.namespace)
			f.objects = append(f.objects, object)
		}
	}
}

// generate loads what capkops generate prints.
func (f *fixture) generate(store *teststore.Store) *fixture {
	result, err := f.tryGenerate(store, generate.Options{})
	f.Expect(err).NotTo(HaveOccurred())
	return f.load(result.YAML)
}

// tryGenerate gives each variable a value.
func (f *fixture) tryGenerate(store *teststore.Store, options generate.Options) (*generate.Result, error) {
	read, err := generate.Read(f.ctx, bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName})
	f.Expect(err).NotTo(HaveOccurred())
	result, err := generate.Generate(f.ctx, read, options)
	if result == nil {
		return nil, err
	}
	options.Values = map[string]string{}
	for _, variable := range result.Unset {
		options.Values[variable.Name] = variable.Prefix + "id-" + variable.Name
	}
	return generate.Generate(f.ctx, read, options)
}

func (f *fixture) object(kind string) *unstructured.Unstructured {
	i := slices.IndexFunc(f.objects, func(object *unstructured.Unstructured) bool { return object.GetKind() == kind })
	f.Expect(i).To(BeNumerically(">=", 0), kind)
	return f.objects[i]
}

// create creates the objects of some kinds, or all. The test's API server poses as the cluster's.
func (f *fixture) create(kinds ...string) {
	for _, object := range f.objects {
		if len(kinds) > 0 && !slices.Contains(kinds, object.GetKind()) {
			continue
		}
		if object.GetKind() == "KopsManagedControlPlane" {
			endpoint := map[string]any{"host": api.Endpoint().Host, "port": int64(api.Endpoint().Port)}
			f.Expect(unstructured.SetNestedMap(object.Object, endpoint, "spec", "controlPlaneEndpoint")).To(Succeed())
		}
		f.Expect(api.Client.Create(f.ctx, object, strict)).To(Succeed())
		if object.GetKind() == "Cluster" {
			f.idleAtEnd(object)
		}
	}
}

// idleAtEnd keeps a finished test's Cluster, which nothing here would collect, from slowing the rest.
func (f *fixture) idleAtEnd(cluster client.Object) {
	f.t.Cleanup(func() {
		f.ctx = context.Background()
		f.patch(cluster, "spec: {paused: true}")
	})
}

func (f *fixture) dryRun() {
	f.t.Helper()
	f.Expect(f.objects).NotTo(BeEmpty())
	for _, object := range f.objects {
		f.Expect(api.Client.Create(f.ctx, object.DeepCopy(), strict, client.DryRunAll)).To(Succeed())
	}
}

func (f *fixture) mergePatch(patchYAML string) client.Patch {
	patch, err := yaml.YAMLToJSON([]byte(patchYAML))
	f.Expect(err).NotTo(HaveOccurred())
	return client.RawPatch(client.Merge.Type(), patch)
}

func (f *fixture) patch(object client.Object, patchYAML string) {
	f.Expect(api.Client.Patch(f.ctx, object, f.mergePatch(patchYAML), strict)).To(Succeed())
}

// field polls one field of an object.
func (f *fixture) field(kind string, path ...string) func() (any, error) {
	object := f.object(kind)
	return func() (any, error) {
		err := api.Client.Get(f.ctx, client.ObjectKeyFromObject(object), object)
		value, _, _ := unstructured.NestedFieldCopy(object.Object, path...)
		return value, err
	}
}

// condition polls a condition of the namespace's only KopsConfig, which it keeps up to date in config.
func (f *fixture) condition(config *bootstrapv1.KopsConfig, conditionType string) func() (metav1.Condition, error) {
	return func() (metav1.Condition, error) {
		configs := &bootstrapv1.KopsConfigList{}
		if err := api.Client.List(f.ctx, configs, client.InNamespace(f.namespace)); err != nil || len(configs.Items) != 1 {
			return metav1.Condition{}, err
		}
		*config = configs.Items[0]
		if condition := conditions.Get(config, conditionType); condition != nil {
			return *condition, nil
		}
		return metav1.Condition{}, nil
	}
}

func is(status metav1.ConditionStatus, reason string, inMessage ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Status", status), HaveField("Reason", reason)}
	for _, text := range inMessage {
		matchers = append(matchers, HaveField("Message", ContainSubstring(text)))
	}
	return And(matchers...)
}

// ready waits for the KopsConfig's Secret, and returns the config.
func (f *fixture) ready() *bootstrapv1.KopsConfig {
	f.t.Helper()
	config := &bootstrapv1.KopsConfig{}
	f.Eventually(f.condition(config, bootstrapv1.ReadyCondition)).Should(HaveField("Status", metav1.ConditionTrue))
	f.Expect(f.secret(config)).To(Succeed())
	return config
}

func (f *fixture) secret(config *bootstrapv1.KopsConfig) error {
	return api.Client.Get(f.ctx, client.ObjectKeyFromObject(config), &corev1.Secret{})
}

func (f *fixture) readyAndValid() *bootstrapv1.KopsConfig {
	f.t.Helper()
	config := f.ready()
	f.Expect(f.condition(config, bootstrapv1.InfrastructureValidCondition)()).To(is(metav1.ConditionTrue, bootstrapv1.InfrastructureValidReason))
	return config
}
