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
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/protocol"
)

const scrapeTimeout = 5 * time.Second

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"namespace", "control_plane"}, labels...), nil)
}

var (
	snapshotAge = gauge("capkops_store_snapshot_age_seconds", "Time since the state store was last read whole.")
	maintenance = gauge("capkops_nodes", "Machines by the state of their maintenance.", "state")
	waiting     = gauge("capkops_configs_waiting", "KopsConfigs that are refused or waiting for their Secret.")
	drifted     = gauge("capkops_nodes_drifted", "Machines that differ from what a new one would be.")
	expiry      = gauge("capkops_certificate_expiry_days", "Days until the first node certificate of the cluster expires.")
)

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
	for _, desc := range []*prometheus.Desc{snapshotAge, maintenance, waiting, drifted, expiry} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	controlPlanes, machines, configs := &controlplanev1.KopsManagedControlPlaneList{}, &clusterv1.MachineList{}, &bootstrapv1.KopsConfigList{}
	if err := errors.Join(c.Client.List(ctx, controlPlanes),
		c.Client.List(ctx, machines, client.UnsafeDisableDeepCopy), c.Client.List(ctx, configs, client.UnsafeDisableDeepCopy)); err != nil {
		out <- prometheus.NewInvalidMetric(maintenance, err)
		return
	}
	tallies := count(machines.Items, configs.Items)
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
		if first := c.firstExpiry(ctx, cluster); !first.IsZero() {
			emit(expiry, time.Until(first).Hours()/24)
		}
	}
}

type tally struct {
	waiting, drifted float64
	states           map[string]float64
}

type tallies map[client.ObjectKey]*tally

func (t tallies) of(cluster client.ObjectKey) *tally {
	if t[cluster] == nil {
		t[cluster] = &tally{states: map[string]float64{}}
	}
	return t[cluster]
}

func count(machines []clusterv1.Machine, configs []bootstrapv1.KopsConfig) tallies {
	all := tallies{}
	for i := range machines {
		machine := &machines[i]
		all.of(client.ObjectKey{Namespace: machine.Namespace, Name: machine.Spec.ClusterName}).states[string(record.StatusOf(machine).Coarse())]++
	}
	for i := range configs {
		config := &configs[i]
		tally := all.of(client.ObjectKey{Namespace: config.Namespace, Name: config.Labels[clusterv1.ClusterNameLabel]})
		if conditions.IsFalse(config, bootstrapv1.ReadyCondition) {
			tally.waiting++
		}
		if conditions.IsFalse(config, bootstrapv1.UpToDateCondition) {
			tally.drifted++
		}
	}
	return all
}

// firstExpiry is the zero time if no agent has said, or if the cluster is out of reach.
func (c *Collector) firstExpiry(ctx context.Context, cluster client.ObjectKey) time.Time {
	var first time.Time
	nodes := &corev1.NodeList{}
	remote, err := c.Clusters.GetReader(ctx, cluster)
	if err != nil || remote.List(ctx, nodes, client.UnsafeDisableDeepCopy) != nil {
		return first
	}
	for i := range nodes.Items {
		at, known := protocol.CertificatesExpiry(nodes.Items[i].Annotations)
		if known && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}
