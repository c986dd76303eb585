package metrics

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func TestNodeStates(t *testing.T) {
	const (
		upgrade = `{"request":{"kind":"Upgrade","source":"Machine","id":"a"},`
		again   = `{"request":{"kind":"Upgrade","source":"Machine","id":"b"},`
		reboot  = `{"request":{"kind":"Reboot","source":"Machine","id":"a"},`
	)
	for name, c := range map[string]struct{ record, state string }{
		"empty":                 {`{}`, "Idle"},
		"an empty run":          {`{"run":{}}`, "Broken"},
		"refused":               {`{"results":[` + upgrade + `"outcome":"Refused"}]}`, "Failed"},
		"failed, then removed":  {`{"results":[` + upgrade + `"outcome":"Failed","dismissed":true}]}`, "Idle"},
		"failed, then retried":  {`{"results":[` + upgrade + `"outcome":"Failed"},` + again + `"outcome":"Succeeded"}]}`, "Idle"},
		"failed, then rebooted": {`{"results":[` + upgrade + `"outcome":"Failed"},` + reboot + `"outcome":"Succeeded"}]}`, "Failed"},
	} {
		t.Run(name, func(t *testing.T) {
			machine := clusterv1.Machine{}
			machine.Annotations = map[string]string{bootstrapv1.MaintenanceAnnotation: c.record}
			NewWithT(t).Expect(count([]clusterv1.Machine{machine}, nil, nil, nil).of(client.ObjectKey{}).states).To(Equal(counts{c.state: 1}))
		})
	}
}

func TestWaitsComeFromMachinesAndPolicies(t *testing.T) {
	machine := clusterv1.Machine{}
	machine.Annotations = map[string]string{
		bootstrapv1.MaintenanceAnnotation: `{"waiting":{"request":{"kind":"Reboot","source":"Machine","id":"a"},"reason":"AlertsFiring"}}`,
	}
	policies := []bootstrapv1.KopsMaintenancePolicy{{}, {Status: bootstrapv1.KopsMaintenancePolicyStatus{WaitingReason: "GateUnreadable"}}}
	NewWithT(t).Expect(count([]clusterv1.Machine{machine, {}}, nil, nil, policies).of(client.ObjectKey{}).waitReasons).To(Equal(counts{"AlertsFiring": 1, "GateUnreadable": 1}))
}
