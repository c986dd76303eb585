// gcp-webhooks serves the GCP provider's admission webhooks on loopback, for tests. The provider's own
// manager would serve the same ones, but takes many minutes to compile because of the Compute SDK.
package main

import (
	"errors"
	"flag"
	"log"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	infrav1 "sigs.k8s.io/cluster-api-provider-gcp/api/v1beta1"
	"sigs.k8s.io/cluster-api-provider-gcp/webhooks"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func main() {
	serving := webhook.Options{Host: "127.0.0.1"}
	flag.IntVar(&serving.Port, "webhook-port", 9443, "Port of the webhooks.")
	flag.StringVar(&serving.CertDir, "webhook-cert-dir", "", "Directory that holds tls.crt and tls.key.")
	health := flag.String("health-addr", "127.0.0.1:9440", "Address of /readyz.")
	flag.Parse()
	ctrl.SetLogger(klog.Background())
	if err := run(webhook.NewServer(serving), *health); err != nil {
		log.Fatal(err)
	}
}

func run(server webhook.Server, health string) error {
	scheme := runtime.NewScheme()
	if err := infrav1.AddToScheme(scheme); err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme: scheme, WebhookServer: server, HealthProbeBindAddress: health, Metrics: metricsserver.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	if err := errors.Join(
		(&webhooks.GCPCluster{}).SetupWebhookWithManager(mgr),
		(&webhooks.GCPMachine{}).SetupWebhookWithManager(mgr),
		(&webhooks.GCPMachineTemplate{}).SetupWebhookWithManager(mgr),
		mgr.AddReadyzCheck("webhooks", server.StartedChecker()),
	); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}
