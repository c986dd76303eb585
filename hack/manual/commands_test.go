package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// quoted also matches a text that the end of the line has cut off.
var quoted = regexp.MustCompile(`"[^"]*"?|'[^']*'?`)

// With --help each of these tools parses its command and flags, and does nothing else. cmd/capkops checks capkops's own lines.
func TestOtherToolsKnowTheirCommandLines(t *testing.T) {
	g := NewWithT(t)
	programs := map[string]string{"kops": "kops", "clusterctl": "clusterctl", "kubectl": filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "kubectl")}
	var lines []string
	for _, page := range pages(g) {
		for _, block := range slices.Concat(page.Blocks("sh"), page.Blocks("console")) {
			lines = append(lines, captures(`(?m)(?:^\$? *|\| |\$\()((?:kops|clusterctl|kubectl) [^|#\n)]*)`, strings.ReplaceAll(block, "\\\n", " "))...)
		}
	}
	slices.Sort(lines)
	used := map[string]bool{}
	for _, line := range slices.Compact(lines) {
		line, _, _ = strings.Cut(line, " -- ")
		words := strings.Fields(quoted.ReplaceAllString(line, "text"))
		help := exec.CommandContext(t.Context(), programs[words[0]], append(words[1:], "--help")...)
		help.Env = []string{"HOME=" + t.TempDir(), "CLUSTERCTL_DISABLE_VERSIONCHECK=true"}
		out, err := help.CombinedOutput()
		g.Expect(err).NotTo(HaveOccurred(), "%s: %s", line, out)
		used[words[0]] = true
	}
	g.Expect(used).To(HaveLen(len(programs)))
}
