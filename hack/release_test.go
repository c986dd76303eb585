package hack

import (
	"os"
	"os/exec"
	"testing"

	. "github.com/onsi/gomega"
)

func TestReleaseRefuses(t *testing.T) {
	for name, tc := range map[string]struct{ version, platforms, message string }{
		"no version":              {version: "dev", message: "make release VERSION=vX.Y.Z"},
		"no patch number":         {version: "v0.1", message: "make release VERSION=vX.Y.Z"},
		"an unknown series":       {version: "v9.1.0", message: "metadata.yaml lacks the series 9.1"},
		"a series with our start": {version: "v0.1000.0", message: "metadata.yaml lacks the series 0.1000"},
		"an unknown platform":     {version: "v0.1.0", platforms: "linux/amd64 plan9/386", message: "PLATFORMS has 'plan9/386'"},
	} {
		t.Run(name, func(t *testing.T) {
			g, dist := NewWithT(t), t.TempDir()
			release := exec.Command("./release.sh", tc.version)
			release.Env = append(os.Environ(), "DIST="+dist, "PLATFORMS="+tc.platforms)
			out, err := release.CombinedOutput()
			g.Expect(err).To(HaveOccurred())
			g.Expect(string(out)).To(ContainSubstring(tc.message))
			g.Expect(os.ReadDir(dist)).To(BeEmpty())
		})
	}
}
