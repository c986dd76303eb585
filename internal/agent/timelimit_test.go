package agent

import (
	"math"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
)

func TestBodySetsTheTimeLimit(t *testing.T) {
	g, env := NewWithT(t), &job.Env{Timing: DefaultTiming()}
	limit := func(body node.Body, seconds int64) time.Duration {
		body.ApplyTimeoutSeconds = seconds
		return jobFor(env, body).ApplyLimit()
	}
	upgrade, packages := node.Body{Configuration: &node.Configuration{}}, node.Body{Packages: &node.Packages{}}
	g.Expect([]time.Duration{limit(upgrade, 3600), limit(upgrade, 5), limit(upgrade, 0), limit(upgrade, -1), limit(packages, 3600), limit(packages, 0)}).
		To(HaveExactElements(time.Hour, 5*time.Second, 15*time.Minute, 15*time.Minute, time.Hour, 2*time.Minute))
	g.Expect(limit(upgrade, math.MaxInt64)).To(BeNumerically(">", time.Hour))
}

func TestUpgradeIsRolledBackAtTheBodysTimeLimit(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.timing.Apply, m.timing.Upgrade = time.Hour, time.Hour
	body := m.goodUpgrade()
	body.Configuration.KubernetesVersion, body.ApplyTimeoutSeconds = "v1.34.9", 1
	m.powerOn().finish(body, node.StateRolledBack)
}

func TestNothingIsStoppedOrRestoredUnderAPackageManager(t *testing.T) {
	m := newMachineWithHooks(t, "")
	m.when("nodeup writes "+kubeletPath, (*process).kill)
	m.powerOn().finish(changingHooks(m.goodUpgrade(), newHooks), node.StateRolledBack)
	m.locked(func() {
		for _, unit := range []string{host.NodeupUnit, "hook-dropped.service"} {
			m.g.Expect(m.history[slices.Index(m.history, "stop "+unit)-1]).To(Equal("await package managers in " + unit))
		}
		m.g.Expect(m.history[slices.Index(m.history, "nodeup")+1]).To(Equal("end commands"))
	})
}
