package controllers_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/gomega"
	"github.com/prometheus/common/expfmt"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capkops/capkops/internal/test/testprometheus"
)

// expectDashboardFilled has Prometheus evaluate each query of the dashboard over what the manager exports now.
func (f *fixture) expectDashboardFilled() {
	content, err := os.ReadFile("../config/prometheus/dashboard.json")
	f.Expect(err).NotTo(HaveOccurred())
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	f.Expect(json.Unmarshal(content, &dashboard)).To(Succeed())
	f.Expect(dashboard.Panels).To(And(Not(BeEmpty()), HaveEach(HaveField("Targets", Not(BeEmpty())))))

	var test strings.Builder
	test.WriteString("tests:\n- interval: 1m\n  input_series:\n")
	for _, sample := range f.exportedSamples() {
		// Each value grows, so that it has a rate.
		split := strings.LastIndex(sample, " ")
		fmt.Fprintf(&test, "  - {series: %q, values: '0+%sx20'}\n", sample[:split], sample[split+1:])
	}
	test.WriteString("  promql_expr_test:\n")
	variables := strings.NewReplacer("$namespace", f.namespace, "$control_plane", f.controlPlane.Name, "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			fmt.Fprintf(&test, "  - {expr: %q, eval_time: 20m, exp_samples: [{labels: '{}', value: 1}]}\n", "group(("+variables.Replace(target.Expr)+") >= 0)")
		}
	}
	path := filepath.Join(f.t.TempDir(), "dashboard.yaml")
	f.Expect(os.WriteFile(path, []byte(test.String()), 0o600)).To(Succeed())
	out, err := exec.CommandContext(f.ctx, testprometheus.Program(f.t, "promtool"), "test", "rules", path).CombinedOutput()
	f.Expect(err).NotTo(HaveOccurred(), "%s", out)
}

// exportedSamples returns the lines of capkops's metrics, as Prometheus would scrape them.
func (f *fixture) exportedSamples() (samples []string) {
	families, err := metrics.Registry.Gather()
	f.Expect(err).NotTo(HaveOccurred())
	var text strings.Builder
	for _, family := range families {
		f.Expect(expfmt.MetricFamilyToText(&text, family)).Error().NotTo(HaveOccurred())
	}
	for line := range strings.SplitSeq(text.String(), "\n") {
		if strings.HasPrefix(line, "capkops_") {
			samples = append(samples, line)
		}
	}
	return samples
}
