package lab

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

const hostFinalizer = "infrastructure.cluster.x-k8s.io/lab-host"

var (
	labMachine         = schema.GroupVersionKind{Group: "infrastructure.cluster.x-k8s.io", Version: "v1alpha1", Kind: "LabMachine"}
	labMachineTemplate = labMachine.GroupVersion().WithKind("LabMachineTemplate")

	lookAgain = ctrl.Result{RequeueAfter: time.Second}
)

// RunProvider runs the lab's infrastructure provider, which gives each LabMachine a Host.
func RunProvider(ctx context.Context) error {
	config, err := clientcmd.BuildConfigFromFlags("", ManagementKubeconfig)
	if err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	// No cache, so that a Secret is read as it is at that moment, as a cloud's provider would.
	c, err := newClient(ManagementKubeconfig)
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).For(object(labMachine, "", "")).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(util.MachineToInfrastructureMapFunc(labMachine))).
		Complete(provider{c})
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

type provider struct{ client.Client }

func (p provider) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	infra := object(labMachine, request.Namespace, request.Name)
	if err := p.Get(ctx, request.NamespacedName, infra); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	machine, err := util.GetOwnerMachine(ctx, p, metav1.ObjectMeta{Namespace: infra.GetNamespace(), OwnerReferences: infra.GetOwnerReferences()})
	if err != nil || machine == nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	cluster, err := util.GetClusterByName(ctx, p, machine.Namespace, machine.Spec.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	host := Host(machine.Name)
	switch {
	case annotations.IsPaused(cluster, infra):
		return lookAgain, nil
	case infra.GetDeletionTimestamp() != nil:
		if err := host.remove(ctx); err != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, client.IgnoreNotFound(p.Patch(ctx, infra, mergePatch(`{"metadata":{"finalizers":null}}`)))
	case machine.Spec.Bootstrap.DataSecretName == nil:
		return ctrl.Result{}, nil
	}

	providerID := "lab://" + machine.Name
	if err := p.provision(ctx, infra, machine, providerID); err != nil || machine.Status.NodeRef.IsDefined() {
		return ctrl.Result{}, err
	}
	// On bare metal there is no cloud controller to do this.
	workload, err := newClient(WorkloadKubeconfig)
	if err != nil {
		return ctrl.Result{}, err
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: machine.Name}}
	err = workload.Patch(ctx, node, mergePatch(`{"spec":{"providerID":%q}}`, providerID))
	if apierrors.IsNotFound(err) {
		return lookAgain, nil
	}
	return ctrl.Result{}, err
}

func (p provider) provision(ctx context.Context, infra *unstructured.Unstructured, machine *clusterv1.Machine, providerID string) error {
	if _, provisioned := infra.Object["status"]; provisioned {
		return nil
	}
	if controllerutil.AddFinalizer(infra, hostFinalizer) {
		if err := p.Patch(ctx, infra, mergePatch(`{"metadata":{"finalizers":[%q]}}`, hostFinalizer)); err != nil {
			return err
		}
	}
	host := Host(machine.Name)
	exists, err := host.Exists(ctx)
	if err != nil {
		return err
	}
	if !exists {
		var secret corev1.Secret
		if err := p.Get(ctx, client.ObjectKey{Namespace: machine.Namespace, Name: *machine.Spec.Bootstrap.DataSecretName}, &secret); err != nil {
			return err
		}
		if _, err := host.create(ctx, "lab-metal-host", secret.Data["value"]); err != nil {
			return err
		}
	}
	if err := p.Patch(ctx, infra, mergePatch(`{"spec":{"providerID":%q}}`, providerID)); err != nil {
		return err
	}
	return p.Status().Patch(ctx, infra, mergePatch(`{"status":{"initialization":{"provisioned":true}}}`))
}

func mergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}
