package maintenancetest

import (
	"os"
	"regexp"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/capkops/capkops/api/node"
)

// judgedByTheGuide evaluates the guide's health check of a MachineDeployment as Flux does: unchecked, with the object's fields as variables.
func (f *fixture) judgedByTheGuide() status.Status {
	guide, err := os.ReadFile("../../../docs/guides/gitops.md")
	f.Expect(err).NotTo(HaveOccurred())
	env, err := cel.NewEnv(cel.OptionalTypes(), ext.Strings())
	f.Expect(err).NotTo(HaveOccurred())
	holds := func(field string) bool {
		source := regexp.MustCompile(`(?m)^    ` + field + `: >-\n((?:      .*\n)+)`).FindSubmatch(guide)
		f.Expect(source).To(HaveLen(2))
		parsed, issues := env.Parse(string(source[1]))
		f.Expect(issues.Err()).NotTo(HaveOccurred())
		program, err := env.Program(parsed)
		f.Expect(err).NotTo(HaveOccurred())
		value, _, err := program.Eval(f.unstructured(f.deploymentNow()).Object)
		f.Expect(err).NotTo(HaveOccurred())
		return value.Value().(bool)
	}
	switch {
	case holds("failed"):
		return status.FailedStatus
	case holds("current"):
		return status.CurrentStatus
	}
	return status.InProgressStatus
}

func TestTheGuidesHealthCheckFollowsARollout(t *testing.T) {
	f := newFixture(t)
	deployment := f.deployment(1)
	w := f.workers[0]
	f.Expect(f.judgedByTheGuide()).To(Equal(status.CurrentStatus))
	for _, commit := range []struct {
		id     string
		ending node.State
		want   status.Status
	}{{"a", node.StateRolledBack, status.FailedStatus}, {"b", "", status.CurrentStatus}} {
		serverSideApply(f, deployment, reboot(commit.id))
		f.Expect(f.judgedByTheGuide()).To(Equal(status.InProgressStatus), "the manager has yet to see it")
		w.HoldAt, w.Ending = node.StateApplying, commit.ending
		f.settle()
		f.Expect(f.judgedByTheGuide()).To(Equal(status.InProgressStatus))
		w.HoldAt = ""
		f.settle()
		f.Expect(f.judgedByTheGuide()).To(Equal(commit.want))
	}
}
