// Package inplace answers Cluster API's in-place update hooks. It changes no node itself: an update
// becomes a request that the manager carries out like any other.
package inplace

import (
	"fmt"

	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/server"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capkops/capkops/controllers/internal/target"
)

// Options say where the hooks are served.
type Options struct {
	Host string
	Port int
	// CertDir holds tls.crt and tls.key.
	CertDir string
	Targets *target.Resolver
}

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=kopsconfigs,verbs=get;list;watch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=kopsmanagedcontrolplanes,verbs=get;list;watch

type hooks struct {
	client  client.Client
	live    client.Reader
	targets *target.Resolver
}

// SetupWithManager adds the hooks' server to a manager. It runs on every replica.
func SetupWithManager(mgr ctrl.Manager, options Options) error {
	catalog := runtimecatalog.New()
	if err := runtimehooksv1.AddToCatalog(catalog); err != nil {
		return err
	}
	s, err := server.New(server.Options{Catalog: catalog, Host: options.Host, Port: options.Port, CertDir: options.CertDir})
	if err != nil {
		return fmt.Errorf("making the runtime extension's server: %w", err)
	}
	h := &hooks{client: mgr.GetClient(), live: mgr.GetAPIReader(), targets: options.Targets}
	// The failure policy stays Fail: with Ignore, a call that failed would count as a finished update.
	for _, handler := range []server.ExtensionHandler{
		{Hook: runtimehooksv1.CanUpdateMachineSet, Name: "can-update-machine-set", HandlerFunc: h.canUpdateMachineSet},
		{Hook: runtimehooksv1.UpdateMachine, Name: "update-machine", HandlerFunc: h.updateMachine},
	} {
		if err := s.AddExtensionHandler(handler); err != nil {
			return fmt.Errorf("adding hook %s: %w", handler.Name, err)
		}
	}
	if err := mgr.AddReadyzCheck("runtime-extension", s.StartedChecker()); err != nil {
		return err
	}
	return mgr.Add(s)
}
