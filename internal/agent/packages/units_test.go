package packages

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
)

func TestPackageCommands(t *testing.T) {
	g, c := NewWithT(t), &change{Env: &job.Env{Host: host.Host{System: host.Linux{}}}}
	var err error
	c.Journal, err = journal.Open(host.Disk{Root: t.TempDir()}, func() {})
	g.Expect(err).NotTo(HaveOccurred())
	c.Journal.Note(func(r *journal.Record) { r.Plan.Run = t.Name() })
	run := func(text string, timeout time.Duration) error {
		return c.runScript(context.Background(), "install", node.Script{Text: text, Timeout: timeout}, journal.Package{Version: "2.0.0"}, "1.0.0")
	}
	g.Expect(run(`[[ $PACKAGE_PREVIOUS_VERSION-$PACKAGE_VERSION == 1.0.0-2.0.0 ]]`, time.Minute)).To(Succeed())
	g.Expect(run("echo why >&2; false | true; true", time.Minute)).To(MatchError("its install command failed (bash: exit status 1): why"))
	g.Expect(run("sleep 600", 50*time.Millisecond)).To(MatchError(ContainSubstring("had not finished after 50ms")))
}
