package released_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/test/released"
)

// meanings gives, for each snapshot, the state of its rollout and then that of each Machine.
var meanings = map[string]string{
	"automatic-applying":          ": Applying Idle",
	"automatic-halted":            ": RolledBack Idle",
	"in-place-applying":           ": Applying",
	"packages-applying":           ": Applying Idle",
	"packages-halted":             ": RolledBack Succeeded",
	"packages-installed":          ": Succeeded Succeeded",
	"reboot-applying-and-waiting": ": Applying Waiting",
	"reboot-completed":            ": Succeeded Succeeded",
	"reboot-soaking":              "Running: Settling Settling Idle",
	"upgrade-applying":            "Running: Succeeded Applying Idle",
	"upgrade-between-nodes":       "Running: Succeeded Succeeded Idle",
	"upgrade-broken":              "Halted: Broken Idle",
	"upgrade-cancelling":          "Withdrawn: Cancelling Idle",
	"upgrade-completed":           "Completed: Succeeded Succeeded Succeeded",
	"upgrade-drain-blocked":       "Running: Draining Idle",
	"upgrade-draining":            "Running: Succeeded Draining Idle",
	"upgrade-ending":              "Running: Succeeded Ending Idle",
	"upgrade-halted":              "Halted: RolledBack Idle",
	"upgrade-prepared":            "Running: Succeeded Preparing Idle",
	"upgrade-preparing":           "Running: Succeeded Preparing Idle",
	"upgrade-refused":             "Halted: Refused Idle",
	"upgrade-released":            "Running: Succeeded Applying Idle",
	"upgrade-rolled-back":         "Halted: Ending Idle",
	"upgrade-settling":            "Running: Succeeded Settling Idle",
	"upgrade-unresponsive":        "Halted: Unresponsive Idle",
	"upgrade-verifying":           "Running: Succeeded Verifying Idle",
	"upgrade-withdrawn":           "Withdrawn: Withdrawn Idle",
}

func TestReleasedRecordsKeepTheirMeaning(t *testing.T) {
	g := NewWithT(t)
	found := map[string]string{}
	for _, snapshot := range released.Snapshots(t) {
		rollouts, err := record.ReadRollouts(snapshot.Deployment)
		g.Expect(err).NotTo(HaveOccurred(), snapshot.Name)
		var meaning strings.Builder
		for _, rollout := range rollouts {
			meaning.WriteString(string(rollout.State))
		}
		meaning.WriteString(":")
		for _, worker := range snapshot.Workers {
			fmt.Fprint(&meaning, " ", record.StatusOf(worker.Machine).State)
		}
		found[snapshot.Name] = meaning.String()
		g.Expect(record.HeldVersion(rollouts)).To(Equal(snapshot.Deployment.Annotations[bootstrapv1.RolloutVersionAnnotation]), snapshot.Name)
	}
	g.Expect(found).To(Equal(meanings))
}

func TestReleasedRecordsLoseNothingWhenWrittenAgain(t *testing.T) {
	for _, snapshot := range released.Snapshots(t) {
		t.Run(snapshot.Name, func(t *testing.T) {
			g := NewWithT(t)
			for _, worker := range snapshot.Workers {
				read, err := record.Read(worker.Machine)
				g.Expect(err).NotTo(HaveOccurred())
				written, err := record.Encode(read)
				g.Expect(err).NotTo(HaveOccurred())
				again := decode(g, written)
				delete(again, "format")
				g.Expect(again).To(Equal(decode(g, worker.Machine.Annotations[bootstrapv1.MaintenanceAnnotation])))
			}

			read, err := record.ReadRollouts(snapshot.Deployment)
			g.Expect(err).NotTo(HaveOccurred())
			written, err := record.EncodeRollouts(read)
			g.Expect(err).NotTo(HaveOccurred())
			again := decode(g, written)
			for _, rollout := range again {
				delete(rollout.(map[string]any), "format")
			}
			g.Expect(again).To(Equal(decode(g, snapshot.Deployment.Annotations[bootstrapv1.RolloutsAnnotation])))
		})
	}
}

func decode(g Gomega, annotation string) (fields map[string]any) {
	if annotation != "" {
		g.Expect(json.Unmarshal([]byte(annotation), &fields)).To(Succeed())
	}
	return fields
}
