package packages

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// everyField uses each field of a version, and characters that JSON or a shell must escape.
func everyField() (offer, []bootstrapv1.KopsPackage) {
	full := v("1.2.0", "base>=1.0.0")
	full.Kubernetes, full.Disruption = bootstrapv1.KubernetesRange{Min: "1.30", Max: "1.40"}, bootstrapv1.DisruptionReboot
	full.Values = []bootstrapv1.PackageValue{{Name: "x", Pattern: ".*"}, {Name: "port", Default: new(bootstrapv1.PackageText(":80"))}}
	full.Artifacts = []bootstrapv1.PackageArtifact{
		{Architecture: "amd64", URLs: []string{"https://example.com/a?b&c", "https://example.org/a"}, SHA256: strings.Repeat("AB", 32), Path: "/opt/a", Mode: "700"},
		{Architecture: "arm64", URLs: []string{"https://example.com/b"}, SHA256: strings.Repeat("cd", 32), Path: "/opt/a"},
		{URLs: []string{"https://example.com/c"}, SHA256: strings.Repeat("01", 32), Path: "/opt/c", Archive: bootstrapv1.PackageArchive{Format: "zip", MaxBytes: 9, StripComponents: 1}},
	}
	full.Files = []bootstrapv1.PackageFile{
		{Path: "/etc/z", Template: "{{{values.x}} {{ values.x|json }} {{  values.x  |  shell}} {{ other }} {{ values.port }}}\n"},
		{Path: "/etc/empty"},
		{Path: "/etc/arm", Architecture: "arm64", Mode: "0600", Content: "{{ values.x }}"},
	}
	full.Units = []bootstrapv1.PackageUnit{{Name: "b.service", Content: "[Unit]", Start: new(false)}, {Name: "a.timer", Content: "[Timer]", Architecture: "amd64"}}
	full.Install, full.Uninstall, full.Health = bootstrapv1.PackageCommand{Run: "a <b && c", TimeoutSeconds: 5}, bootstrapv1.PackageCommand{Run: "d"}, bootstrapv1.PackageCommand{Run: "é"}

	hollow := v("1.0.0")
	hollow.Values = []bootstrapv1.PackageValue{{Name: "x", Default: new(bootstrapv1.PackageText(""))}}
	hollow.Files = []bootstrapv1.PackageFile{{Path: "/etc/hollow", Template: "{{ values.x }}"}}

	asked := ask("full", "-full@1.0.0", "base@1.0.0", "hollow", "absent")
	asked[0].Spec.Values, asked[0].Annotations = values{"x": "<\"$naïve\\`>"}, map[string]string{node.RetryAnnotation: "7"}
	asked[1].Spec.Selector = metav1.LabelSelector{MatchLabels: map[string]string{"k": "v"}}
	return offer{"full": {v("1.0.0"), full}, "base": {v("1.0.0")}, "hollow": {hollow}}, asked
}

// A digest that changes installs the package again on every node, and a revision that changes
// lifts every halt. The expected values are those of the first release.
func TestDigestsAndRevisionsAreThoseOfTheRelease(t *testing.T) {
	g := NewWithT(t)
	o, asked := everyField()
	c := o.to(asked)
	got := []string{"absent " + c.Revision("absent")}
	for _, architecture := range []string{"amd64", "arm64"} {
		n := bare()
		n.Architecture = architecture
		plan := c.Resolve(n)
		for _, change := range plan.Changes {
			got = append(got, fmt.Sprint(architecture, " ", change.Name, " ", change.Digest, " ", change.Revision))
		}
		encoded, err := json.Marshal([]any{plan.Changes, plan.Body()})
		g.Expect(err).NotTo(HaveOccurred())
		got = append(got, fmt.Sprintf("%s changes and body %x", architecture, sha256.Sum256(encoded)))
	}
	g.Expect(got).To(Equal([]string{
		"absent 4adb15ff081dfced",
		"amd64 base 45c90c1f6afa7962a1acad3815f05beb aa4d27ecfb2b43a4",
		"amd64 full 9e0bb4a82a306185546bee998ece51f8 c61c30e1c2bb50b0",
		"amd64 hollow 30ee85b06c6e5a300f3e98bb4cc7c126 ac74163ec46718d2",
		"amd64 changes and body c4c59929a5a25d52baffd5b6414c0ba8bbb490a5d7b260e2fe67a62ea6b13dcb",
		"arm64 base 45c90c1f6afa7962a1acad3815f05beb aa4d27ecfb2b43a4",
		"arm64 full 2df76da0a96e9b3cafd631b848fdf934 c61c30e1c2bb50b0",
		"arm64 hollow 30ee85b06c6e5a300f3e98bb4cc7c126 ac74163ec46718d2",
		"arm64 changes and body 16eb63e3780d7b5bd1dd895f69747b5481d32f723e27aef37760d787715b257a",
	}))
}

func TestTheLargestPackageIsThatOfTheRelease(t *testing.T) {
	g := NewWithT(t)
	sized := func(padding int) *Catalog {
		template := strings.Repeat("{{ values.x }}", 589) + strings.Repeat("-", padding)
		return templated("", "/a", template, values{"x": bootstrapv1.PackageText(strings.Repeat("x", 1000))})
	}
	const largest = 590
	g.Expect(sized(largest).Resolve(bare()).Body().Install[0].Files[0].Content).To(HaveLen(589000 + largest))
	g.Expect(sized(largest + 1).Resolve(bare()).Changes).To(BeEmpty())
}
