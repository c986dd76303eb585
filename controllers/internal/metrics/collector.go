package metrics

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/protocol"
)

const scrapeTimeout = 5 * time.Second

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"namespace", "control_plane"}, labels...), nil)
}

var (
	snapshotAge = gauge("capkops_store_snapshot_age_seconds", "Time since the state store was last read whole.")
	maintenance = gauge("capkops_nodes", "Machines and KopsNodes by the state of their maintenance.", "state")
	waiting     = gauge("capkops_configs_waiting", "KopsConfigs that are refused or waiting for their Secret.")
	drifted     = gauge("capkops_nodes_drifted", "Machines and KopsNodes that differ from what a new one would be.")
	expiry      = gauge("capkops_certificate_expiry_days", "Days until the first node certificate of the cluster expires.")
	overall     = gauge("capkops_maintenance_state", "1 for the reason of the control plane's Maintaining condition.", "state")
	waits       = gauge("capkops_maintenance_waiting", "1 for each reason for which a node or a policy waits.", "reason")
)

// emitter exports a sample of one control plane.
type emitter func(desc *prometheus.Desc, value float64, labels ...string)

// Collector counts, at each scrape, what the caches hold. No gauge can then outlive its object.
type Collector struct {
	Client   client.Reader
	Clusters clustercache.ClusterCache
	// LastRead says when a store was last read, if ever, and whether this manager reads it at all.
	LastRead func(*controlplanev1.KopsManagedControlPlane) (at time.Time, tracked bool)
}

// Start exports the gauges for as long as this manager leads, so that replicas do not add up.
func (c *Collector) Start(ctx context.Context) error {
	if err := metrics.Registry.Register(c); err != nil {
		return err
	}
	<-ctx.Done()
	metrics.Registry.Unregister(c)
	return nil
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{snapshotAge, maintenance, waiting, drifted, expiry, overall, waits, reboots, kernels, updates, updatesUnknown} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	controlPlanes, machines, configs := &controlplanev1.KopsManagedControlPlaneList{}, &clusterv1.MachineList{}, &bootstrapv1.KopsConfigList{}
	policies, kopsNodes := &bootstrapv1.KopsMaintenancePolicyList{}, &bootstrapv1.KopsNodeList{}
	if err := errors.Join(c.Client.List(ctx, controlPlanes), c.Client.List(ctx, policies, client.UnsafeDisableDeepCopy), c.Client.List(ctx, kopsNodes, client.UnsafeDisableDeepCopy),
		c.Client.List(ctx, machines, client.UnsafeDisableDeepCopy), c.Client.List(ctx, configs, client.UnsafeDisableDeepCopy)); err != nil {
		out <- prometheus.NewInvalidMetric(maintenance, err)
		return
	}
	tallies := count(machines.Items, kopsNodes.Items, configs.Items, policies.Items)
	for _, controlPlane := range controlPlanes.Items {
		cluster, _ := capi.ClusterKey(&controlPlane)
		readAt, tracked := c.LastRead(&controlPlane)
		if !tracked {
			continue
		}
		emit := func(desc *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{controlPlane.Namespace, controlPlane.Name}, labels...)...)
		}
		if !readAt.IsZero() {
			emit(snapshotAge, time.Since(readAt).Seconds())
		}
		tally := tallies.of(cluster)
		emit(waiting, tally.waiting)
		emit(drifted, tally.drifted)
		for state, n := range tally.states {
			emit(maintenance, n, state)
		}
		if state := conditions.GetReason(&controlPlane, controlplanev1.MaintainingCondition); state != "" {
			emit(overall, 1, state)
		}
		for reason := range tally.waitReasons.bounded() {
			emit(waits, 1, reason)
		}
		nodes := c.nodes(ctx, cluster)
		if first := firstExpiry(nodes); !first.IsZero() {
			emit(expiry, time.Until(first).Hours()/24)
		}
		emitOS(emit, tally.joined, nodes)
	}
}

// nodes returns them by name, or none if the cluster is out of reach.
func (c *Collector) nodes(ctx context.Context, cluster client.ObjectKey) map[string]*corev1.Node {
	list := &corev1.NodeList{}
	remote, err := c.Clusters.GetReader(ctx, cluster)
	if err != nil || remote.List(ctx, list, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	nodes := make(map[string]*corev1.Node, len(list.Items))
	for i := range list.Items {
		nodes[list.Items[i].Name] = &list.Items[i]
	}
	return nodes
}

// firstExpiry is the zero time if no agent has said.
func firstExpiry(nodes map[string]*corev1.Node) time.Time {
	var first time.Time
	for _, n := range nodes {
		at, known := protocol.CertificatesExpiry(n.Annotations)
		if known && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}
