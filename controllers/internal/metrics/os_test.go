package metrics

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/record"
)

type samples map[*prometheus.Desc]counts

// osSamples gives each Node a Machine that was rebooted for the cause "old". A nil Node cannot be read.
func osSamples(all ...*corev1.Node) samples {
	var machines []joinedNode
	nodes, got := map[string]*corev1.Node{}, samples{}
	for i, n := range all {
		machines = append(machines, joinedNode{fmt.Sprint(i), &record.Record{Rebooted: bootstrapv1.RequiredReboot{Cause: "old"}}})
		nodes[fmt.Sprint(i)] = n
	}
	emitOS(func(desc *prometheus.Desc, value float64, labels ...string) {
		prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append([]string{"namespace", "name"}, labels...)...)
		if got[desc] == nil {
			got[desc] = counts{}
		}
		got[desc][strings.Join(labels, "")] = value
	}, machines, nodes)
	return got
}

func withKernel(release string) *corev1.Node {
	return &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KernelVersion: release}}}
}

func TestTheOperatingSystemsOfNodes(t *testing.T) {
	g := NewWithT(t)
	reporting := func(os node.OSStatus) *corev1.Node {
		encoded, err := json.Marshal(node.HostStatus{OS: os})
		g.Expect(err).NotTo(HaveOccurred())
		n := withKernel("")
		n.Annotations = map[string]string{node.HostAnnotation: string(encoded)}
		return n
	}
	g.Expect(osSamples(
		reporting(node.OSStatus{Kernel: "6.1", Reboot: node.RebootRequired, RebootCause: "new", SecurityUpdates: new(3)}),
		reporting(node.OSStatus{Kernel: "6.1", Reboot: node.RebootRequired, RebootCause: "old", SecurityUpdates: new(4)}),
		reporting(node.OSStatus{Kernel: "6.2", Reboot: node.RebootUnknown, SecurityUpdates: new(0)}),
		reporting(node.OSStatus{Kernel: "5.0", Reboot: node.RebootNotRequired, SecurityUpdates: new(9), BootID: "an earlier boot"}),
		withKernel("6.2"), nil,
	)).To(Equal(samples{
		reboots: {"Required": 1, "StillRequired": 1, "NotRequired": 0, "Unknown": 4},
		kernels: {"6.1": 2, "6.2": 2, "unknown": 1},
		updates: {"": 7}, updatesUnknown: {"": 3},
	}))

	t.Log("A cluster that cannot be read gives no zero")
	g.Expect(osSamples(nil, nil)).To(Equal(samples{reboots: {"Unknown": 2}, updatesUnknown: {"": 2}}))
}

func TestKernelsAreBounded(t *testing.T) {
	odd := "z\xff" + strings.Repeat("z", 100)
	nodes := []*corev1.Node{withKernel(odd), withKernel(odd)}
	for i := range 100 {
		nodes = append(nodes, withKernel(fmt.Sprint(i)))
	}
	NewWithT(t).Expect(osSamples(nodes...)[kernels]).To(And(
		HaveLen(21), HaveKeyWithValue("other", 81.0), HaveKeyWithValue("z?"+strings.Repeat("z", 59)+"...", 2.0)))
}
