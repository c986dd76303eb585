package main

import (
	"crypto/tls"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/yaml"

	"github.com/capkops/capkops/internal/test/testenv"
)

type serviceMonitorSpec struct {
	Selector  metav1.LabelSelector
	Endpoints []struct {
		Port, Scheme  string
		HonorLabels   bool
		TLSConfig     struct{ InsecureSkipVerify bool }
		Authorization struct{ Credentials corev1.SecretKeySelector }
	}
}

func readConfig(g Gomega, path string) []byte {
	content, err := os.ReadFile("../../config/" + path)
	g.Expect(err).NotTo(HaveOccurred())
	return content
}

// createMonitoring creates the shipped objects, with the Prometheus Operator's CRD, and returns the ServiceMonitor's spec.
func createMonitoring(t *testing.T, api *testenv.APIServer, namespace string) serviceMonitorSpec {
	g := NewWithT(t)
	operator, err := testenv.DownloadModule("github.com/prometheus-operator/prometheus-operator@v0.92.1", "h1:rHWuFo6SVya4FBSCNg2DCzyc4xAv54zk3eDTzp5mQZc=")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(envtest.InstallCRDs(api.Config, envtest.CRDInstallOptions{
		Paths: []string{filepath.Join(operator, "example/prometheus-operator-crd/monitoring.coreos.com_servicemonitors.yaml")}, MaxTime: api.Env.CRDInstallOptions.MaxTime,
	})).To(HaveLen(1))
	g.Expect(api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})).To(Succeed())
	var monitor struct{ Spec serviceMonitorSpec }
	for document := range strings.SplitSeq(string(readConfig(g, "prometheus/servicemonitor.yaml")), "\n---\n") {
		object := &unstructured.Unstructured{}
		g.Expect(yaml.Unmarshal([]byte(document), object)).To(Succeed())
		g.Expect(api.Client.Create(t.Context(), object, client.FieldValidation(metav1.FieldValidationStrict))).To(Succeed())
		if object.GetKind() == "ServiceMonitor" {
			g.Expect(yaml.Unmarshal([]byte(document), &monitor)).To(Succeed())
		}
	}
	return monitor.Spec
}

// testServiceMonitor follows the references as the Prometheus Operator does, and scrapes a manager with what they lead to.
func testServiceMonitor(t *testing.T, api *testenv.APIServer) {
	g := NewWithT(t)
	var kustomization struct {
		Namespace string
		Labels    []struct{ Pairs labels.Set }
	}
	var deployment appsv1.Deployment
	g.Expect(yaml.Unmarshal(readConfig(g, "default/kustomization.yaml"), &kustomization)).To(Succeed())
	g.Expect(yaml.Unmarshal(readConfig(g, "manager/manager.yaml"), &deployment)).To(Succeed())
	pod, namespace := deployment.Spec.Template, kustomization.Namespace
	maps.Copy(pod.Labels, kustomization.Labels[0].Pairs)

	monitor := createMonitoring(t, api, namespace)
	g.Expect(monitor.Endpoints).To(HaveExactElements(HaveField("HonorLabels", true)))
	endpoint, services := monitor.Endpoints[0], &corev1.ServiceList{}
	g.Expect(api.Client.List(t.Context(), services, client.InNamespace(namespace), client.MatchingLabels(monitor.Selector.MatchLabels))).To(Succeed())
	g.Expect(services.Items).To(HaveExactElements(HaveField("Spec.Selector", Equal(pod.Labels))))
	ports := services.Items[0].Spec.Ports
	g.Expect(ports).To(HaveExactElements(HaveField("Name", endpoint.Port)))
	g.Expect(pod.Spec.Containers[0].Ports).To(ContainElement(corev1.ContainerPort{Name: ports[0].TargetPort.StrVal, ContainerPort: 8443}))

	secret := &corev1.Secret{}
	g.Expect(api.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: endpoint.Authorization.Credentials.Name}, secret)).To(Succeed())
	g.Expect(secret.Type).To(Equal(corev1.SecretTypeServiceAccountToken))
	g.Expect(endpoint.Authorization.Credentials.Key).To(Equal(corev1.ServiceAccountTokenKey))
	// No controller here fills the Secret.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: secret.Annotations[corev1.ServiceAccountNameKey]}}
	token := &authenticationv1.TokenRequest{}
	g.Expect(api.Client.SubResource("token").Create(t.Context(), account, token)).To(Succeed())

	metrics := address(t)
	start(t, api, "--namespace="+namespace, "--diagnostics-address="+metrics)
	prometheus := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: endpoint.TLSConfig.InsecureSkipVerify}}}
	scrape := func(g Gomega, token string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, endpoint.Scheme+"://"+metrics+"/metrics", nil)
		g.Expect(err).NotTo(HaveOccurred())
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := prometheus.Do(request)
		g.Expect(err).NotTo(HaveOccurred())
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		g.Expect(err).NotTo(HaveOccurred())
		return string(body)
	}
	g.Eventually(scrape).WithArguments(token.Status.Token).Should(ContainSubstring("capkops_time_to_secret_seconds"))
	g.Expect(scrape(g, "")).To(HavePrefix("Unauthorized"))
}
