package packages

import (
	"math/rand/v2"
	"regexp"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func TestTemplatesFollowTheReleasedGrammar(t *testing.T) {
	grammar := regexp.MustCompile(`\{\{ *values\.(?:(\w+) *(?:\| *(json|shell) *)?\}\})?`)
	quoted := map[string]string{"": "<$", "json": `"\u003c$"`, "shell": `"<\$"`}
	given := newTemplateValues([]bootstrapv1.PackageValue{{Name: "x"}}, values{"x": "<$"})
	g, random, filled, refused := NewWithT(t), rand.New(rand.NewPCG(3, 4)), 0, 0
	for range 20000 {
		var template string
		for range 1 + random.IntN(2) {
			for _, piece := range []string{"{{", "values.", "x", pick(random, "", "|"), pick(random, "", "json", "shell"), "}}"} {
				if random.IntN(10) == 0 {
					piece = randomText(random, 2, piece, "{", "}", "|", "_", "é", "\t")
				}
				template += piece + pick(random, "", "", "", " ", "  ")
			}
		}
		valid := true
		want := grammar.ReplaceAllStringFunc(template, func(text string) string {
			parts := grammar.FindStringSubmatch(text)
			valid = valid && parts[1] == "x"
			return quoted[parts[2]]
		})
		f := bootstrapv1.PackageFile{Path: "/a", Template: template}
		size, fault := given.measure(f)
		g.Expect(fault == nil).To(Equal(valid), template)
		if !valid {
			refused++
			continue
		}
		g.Expect([]any{size, string(given.fill(f))}).To(Equal([]any{len(want), want}), template)
		if want != template {
			filled++
		}
	}
	g.Expect([]int{filled, refused}).To(HaveEach(BeNumerically(">", 1000)))
}
