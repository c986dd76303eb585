package packages

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

type values = map[string]bootstrapv1.PackageText

func templated(pattern, path, template string, given values) *Catalog {
	one := v("1.0.0")
	one.Values = []bootstrapv1.PackageValue{{Name: "x", Pattern: pattern}, {Name: "port", Default: new(bootstrapv1.PackageText("80"))}}
	one.Files = []bootstrapv1.PackageFile{{Path: bootstrapv1.PackagePath(path), Template: template}}
	one.Units = []bootstrapv1.PackageUnit{{Name: "a.service", Content: "{{ values.x }}"}}
	one.Install.Run = "{{ values.x }}"
	asked := ask("a")
	asked[0].Spec.Values = given
	return offer{"a": {one}}.to(asked)
}

func TestValuesStayText(t *testing.T) {
	g := NewWithT(t)
	for _, text := range []string{"", `"; echo two; "`, "$(echo two) `echo two` $HOME \\", "{{ values.port }}", `', "other": true`, "$1 ${0} naïve"} {
		render := func(template string) string {
			p := templated(".*", "/etc/a", template, values{"x": bootstrapv1.PackageText(text)}).Resolve(bare()).Body().Install[0]
			g.Expect([]string{p.Install.Text, string(p.Files[1].Content)}).To(HaveEach("{{ values.x }}"), "commands and units are no templates")
			return string(p.Files[0].Content)
		}
		g.Expect(render("{{values.x}}:{{ values.port }} {{ .Other }}")).To(Equal(text + ":80 {{ .Other }}"))
		var decoded map[string]string
		g.Expect(json.Unmarshal([]byte(render(`{"x": {{ values.x | json }}}`)), &decoded)).To(Succeed())
		g.Expect(decoded).To(Equal(map[string]string{"x": text}))
		g.Expect(exec.Command("bash", "-c", render(`X={{ values.x | shell }}; printf %s "$X"`)).Output()).To(BeEquivalentTo(text))
	}
}

func TestValuesAndTemplatesThatAreRefused(t *testing.T) {
	const plain, invalid, badValues = "{{ values.x }}", bootstrapv1.PackageInvalidReason, bootstrapv1.PackageValuesInvalidReason
	long := bootstrapv1.PackageText(strings.Repeat("x", 1000))
	for name, c := range map[string]struct {
		catalog        *Catalog
		reason, detail string
	}{
		"none given":          {templated("", "/a", plain, nil), badValues, "needs spec.values.x"},
		"not declared":        {templated("", "/a", plain, values{"x": "1", "y": "secret"}), badValues, `no value "y"`},
		"a space by default":  {templated("", "/a", plain, values{"x": "secret --flag"}), badValues, "spec.values.x one line"},
		"a partial match":     {templated("a|b", "/a", plain, values{"x": "a;secret"}), badValues, "matches a|b"},
		"a new line":          {templated("(?s).*", "/a", plain, values{"x": "secret\nExecStart=x"}), badValues, "one line"},
		"a bad pattern":       {templated("(", "/a", plain, values{"x": "1"}), invalid, "pattern of its value x"},
		"an unknown name":     {templated("", "/a", "{{ values.y }}", values{"x": "1"}), invalid, "values.y"},
		"an unknown filter":   {templated("", "/a", "{{ values.x | yaml }}", values{"x": "1"}), invalid, "malformed"},
		"a drop-in":           {templated("", "/etc/systemd/system/a.service.d/x.conf", plain, values{"x": "1"}), invalid, "EnvironmentFile"},
		"more than will fit":  {templated("", "/a", strings.Repeat(plain, 4000), values{"x": long}), invalid, "KiB"},
		"too much as encoded": {templated("", "/a", strings.Repeat(plain, 700), values{"x": long}), invalid, "KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(report(c.catalog, "a", bare())).To(And(isBlocked(c.reason, c.detail), HaveField("Status.Detail", Not(ContainSubstring("secret")))))
		})
	}
}

func TestWhatCountsAsAChange(t *testing.T) {
	g := NewWithT(t)
	n := after(templated("", "/a", "{{ values.x }}", values{"x": "1"}), bare())
	g.Expect(templated("", "/a", "{{ values.x }}", values{"x": "1", "port": "81"}).Resolve(n).Changes).To(BeEmpty())
	g.Expect(templated("", "/a", "{{ values.x }}", values{"x": "2"}).Resolve(n).Changes).To(HaveLen(1))

	from := func(url string) *Catalog {
		one := v("1.0.0")
		one.Artifacts = []bootstrapv1.PackageArtifact{{Architecture: "arm64", Path: "/a"}, {Architecture: "amd64", URLs: []string{url}, SHA256: "AB", Path: "/a"}}
		one.Files = []bootstrapv1.PackageFile{{Architecture: "arm64", Path: "/b"}}
		one.Units = []bootstrapv1.PackageUnit{{Name: "a.service", Start: new(false)}, {Name: "a.timer"}}
		one.Health.Run = "true"
		return offer{"a": {one}}.to(ask("a"))
	}
	g.Expect(from("http://one").Resolve(bare()).Body().Install).To(ConsistOf(And(
		HaveField("Artifacts", ConsistOf(node.PackageArtifact{Artifact: node.Artifact{Architecture: "amd64", URLs: []string{"http://one"}, SHA256: "ab"}, Path: "/a", Mode: 0o755})),
		HaveField("Files", HaveExactElements(HaveField("Path", "/etc/systemd/system/a.service"), HaveField("Path", "/etc/systemd/system/a.timer"))),
		HaveField("Start", ConsistOf("a.timer")), HaveField("Health.Timeout", time.Minute))))
	g.Expect(from("http://two").Resolve(after(from("http://one"), bare())).Changes).To(BeEmpty(), "another mirror is no change")
}

func TestWhatDoesNotFitInABodyWaitsForTheNext(t *testing.T) {
	g := NewWithT(t)
	large := func(path bootstrapv1.PackagePath) []version {
		return []version{{Version: "1.0.0", Files: []bootstrapv1.PackageFile{{Path: path, Content: strings.Repeat("x", 400<<10)}}}}
	}
	c := offer{"a": large("/a"), "b": large("/b")}.to(ask("a", "b"))
	g.Expect(c.Resolve(bare()).Summary()).To(Equal("+a@1.0.0"))
	g.Expect(c.Resolve(after(c, bare())).Summary()).To(Equal("+b@1.0.0"))
}
