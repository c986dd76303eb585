package controllers_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/teststore"
)

// scrape returns this namespace's samples, and those with no namespace, as "name other-label-values".
func (f *fixture) scrape() (map[string]float64, error) {
	families, err := metrics.Registry.Gather()
	samples := map[string]float64{}
	for _, family := range families {
		for _, sample := range family.GetMetric() {
			key, ours := family.GetName(), strings.HasPrefix(family.GetName(), "capkops_")
			for _, label := range sample.GetLabel() {
				if label.GetName() == "namespace" {
					ours = ours && label.GetValue() == f.namespace
				} else if label.GetName() != "control_plane" {
					key += " " + label.GetValue()
				}
			}
			if ours {
				samples[key] = sample.GetGauge().GetValue() + sample.GetCounter().GetValue() + float64(sample.GetHistogram().GetSampleCount())
			}
		}
	}
	return samples, err
}

func TestMetrics(t *testing.T) {
	f := prepare(t, cloudStore)
	s3 := f.overS3()
	running := f.adopt().plainWorker("running")
	n, _ := f.joinWithAgent(running)
	f.worker("refused", storeVersion, bootstrapv1.KopsConfigSpec{InstanceGroup: "absent"})
	f.change(n, func() {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, node.CertificatesExpireAnnotation, time.Now().AddDate(0, 0, 100).Format(time.RFC3339))
	})
	f.stageCA()
	f.Eventually(f.scrape).Should(And(
		HaveKeyWithValue("capkops_time_to_secret_seconds", BeNumerically(">=", 1)),
		HaveKeyWithValue("capkops_nodes Idle", 2.0),
		HaveKeyWithValue("capkops_nodes_drifted", 1.0),
		HaveKeyWithValue("capkops_configs_waiting", 1.0),
		// Other tests' Nodes are in the same API server.
		HaveKeyWithValue("capkops_certificate_expiry_days", BeNumerically("<=", 100.1))))

	t.Log("A required reboot is asked for by a policy, whose gate names a Service that does not exist")
	f.create(&bootstrapv1.KopsMaintenancePolicy{ObjectMeta: f.meta("gated"), Spec: bootstrapv1.KopsMaintenancePolicySpec{
		ClusterName: f.cluster.Name,
		// The refused Machine counts as unavailable.
		MaxUnavailable: new(intstr.FromInt32(2)),
		Automatic:      bootstrapv1.MaintenanceAutomatic{RebootRequired: true},
		Gates:          bootstrapv1.MaintenanceGates{Alerts: []bootstrapv1.AlertGate{{Service: bootstrapv1.PrometheusService{Namespace: f.namespace, Name: "absent", Port: 9090}}}},
	}})
	host, err := json.Marshal(node.HostStatus{Agent: n.Annotations[node.ComponentAnnotationPrefix+"agent"], OS: node.OSStatus{
		BootID: n.Status.NodeInfo.BootID, Kernel: "6.1.0", Reboot: node.RebootRequired, RebootReason: "libc6", RebootCause: "a", SecurityUpdates: new(3),
	}})
	f.Expect(err).NotTo(HaveOccurred())
	f.change(n, func() { n.Annotations[node.HostAnnotation] = string(host) })
	f.Eventually(f.condition(running.config, bootstrapv1.RebootRequiredCondition)).Should(is(metav1.ConditionTrue, bootstrapv1.RebootRequiredReason, "libc6"))
	f.Eventually(f.scrape).Should(And(
		HaveKeyWithValue("capkops_nodes_reboot Required", 1.0),
		HaveKeyWithValue("capkops_nodes_kernel 6.1.0", 1.0),
		HaveKeyWithValue("capkops_security_updates_pending", 3.0),
		HaveKeyWithValue("capkops_nodes_security_updates_unknown", 0.0),
		HaveKeyWithValue("capkops_maintenance_state Waiting", 1.0),
		HaveKeyWithValue("capkops_maintenance_waiting GateUnreadable", 1.0)))

	s3.SetFault(teststore.Forbid)
	f.Eventually(f.scrape).Should(And(
		HaveKeyWithValue("capkops_store_errors_total StoreForbidden", BeNumerically(">=", 1)),
		HaveKeyWithValue("capkops_store_snapshot_age_seconds", BeNumerically(">", 2*refreshInterval.Seconds()))))

	alerts, err := os.ReadFile("../config/prometheus/alerts.yaml")
	f.Expect(err).NotTo(HaveOccurred())
	names := regexp.MustCompile(`capkops_\w+`).FindAllString(string(alerts), -1)
	f.Expect(names).NotTo(BeEmpty())
	for _, name := range names {
		f.Expect(f.scrape()).To(HaveKey(MatchRegexp("^"+strings.TrimSuffix(name, "_bucket")+"( |$)")), "an alert uses %s", name)
	}
	f.expectDashboardFilled()
}
