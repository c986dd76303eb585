package maintenancetest

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/maintenance/run"
)

func TestANodeWithCustomizedFilesIsNotUpgraded(t *testing.T) {
	f := newFixture(t)
	w := f.worker()
	f.neverCordonMoreThan(0)
	status, err := json.Marshal(node.HostStatus{Agent: w.node().Annotations[run.AgentAnnotation], Customized: []string{"/etc/containerd/config.toml"}})
	f.Expect(err).NotTo(HaveOccurred())
	f.annotate(w.node(), node.HostAnnotation, string(status))
	f.Expect(w.outcomeOf(node.UpgradeAnnotation, "gpu")).To(MatchRegexp(`^Refused: .*/etc/containerd/config.toml: replace the Machine.*containerd.configAdditions`))
	w.expectUntouched()
}
