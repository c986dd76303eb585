package main

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
)

// emptyCredentials is the environment of a manager that was installed with no variables.
func emptyCredentials(g Gomega) (environment []string) {
	manifest, err := os.ReadFile("../../config/manager/credentials.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	var secret corev1.Secret
	g.Expect(yaml.Unmarshal(manifest, &secret)).To(Succeed())
	g.Expect(secret.StringData).To(HaveKey("AZURE_CLIENT_ID"))
	for name := range secret.StringData {
		environment = append(environment, name+"=")
	}
	return environment
}

func TestEmptyCredentialsLeaveAManagedIdentityWorking(t *testing.T) {
	const store = "azureblob://account/state"
	api := startAPIServer(t, testenv.Options{})
	cluster, controlPlane := testenv.NewCluster(corev1.NamespaceDefault, "azure", controlplanev1.KopsManagedControlPlaneSpec{
		StateStore: controlplanev1.StateStore{URL: store}, ClusterName: "a.example.com",
	})
	NewWithT(t).Expect(api.CreateProvisioned(t.Context(), cluster, controlPlane)).To(Succeed())

	for name, clientID := range map[string]string{"system-assigned": "", "user-assigned": "ours"} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			// It gives no token, so the store is never asked. It is the proxy too, so nothing could leave loopback.
			asked := make(chan url.Values, 1)
			identity := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if request.URL.Path != "/token" {
					t.Errorf("unexpected request: %s %s", request.Method, request.URL)
				}
				select {
				case asked <- request.URL.Query():
				default:
				}
				w.WriteHeader(http.StatusBadRequest)
			}))
			defer identity.Close()

			cmd := manager("--kubeconfig="+api.KubeconfigPath(), "--health-addr=0", "--diagnostics-address=0", "--allowed-state-stores="+store)
			cmd.Env = append(append(cmd.Env, emptyCredentials(g)...), "AZURE_CLIENT_ID="+clientID,
				"IDENTITY_ENDPOINT="+identity.URL+"/token", "IDENTITY_HEADER=test", "HTTP_PROXY="+identity.URL, "HTTPS_PROXY="+identity.URL)
			process, err := api.StartProcess(cmd)
			g.Expect(err).NotTo(HaveOccurred())
			defer process.Kill()

			var query url.Values
			g.Eventually(asked, time.Minute).Should(Receive(&query), process.Log)
			g.Expect(query.Get("resource")).To(ContainSubstring("storage"))
			g.Expect(query.Has("client_id")).To(Equal(clientID != ""))
			g.Expect(query.Get("client_id")).To(Equal(clientID))
		})
	}
}
