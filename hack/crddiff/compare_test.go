package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

const widgets = `
metadata: {name: widgets}
spec:
  scope: Namespaced
  names: {kind: Widget, shortNames: [w]}
  versions:
  - name: v1
    served: true
    subresources: {status: {}}
    additionalPrinterColumns: [{name: Size, jsonPath: .size}]
    schema:
      openAPIV3Schema:
        description: A widget.
        required: [size]
        x-kubernetes-validations: [{rule: has(self.size), message: no size}]
        properties:
          size: {type: integer, minimum: 1, maximum: 9, default: 3}
          color: {type: string, enum: [red, blue]}
          tags: {type: array, x-kubernetes-list-type: atomic, items: {type: string, pattern: a+}}
          labels: {type: object, additionalProperties: {type: string, maxLength: 5}}
          status: {type: object, properties: {age: {type: number}}}
`

func TestChanges(t *testing.T) {
	write := func(text string) string {
		directory := t.TempDir()
		NewWithT(t).Expect(os.WriteFile(filepath.Join(directory, "crd.yaml"), []byte(text), 0o600)).To(Succeed())
		return directory
	}
	for _, c := range []struct{ from, to, want string }{
		{"A widget.", "A gadget.", ""},
		{"{age: {type: number}}", "{age: {type: number, default: -1}}, default: {}", ""},
		{"no size", "give a size", ""},
		{"properties:\n", "properties:\n          shape: {type: string, maxLength: 1}\n", ""},
		{"required: [size]", "required: []", ""},
		{"minimum: 1, maximum: 9", "minimum: 0, maximum: 10", ""},
		{"minimum: 1, maximum: 9, ", "", ""},
		{"[red, blue]", "[green, blue, red]", ""},
		{", pattern: a+", "", ""},
		{"[w]", "[w, wd]", ""},
		{"[{name: Size", "[{name: Age}, {name: Size", ""},
		{"versions:\n", "versions:\n  - name: v2\n", ""},

		{"name: widgets", "name: gadgets", "widgets: removed"},
		{"Namespaced", "Cluster", "widgets: scope changed from Namespaced to Cluster"},
		{"kind: Widget", "kind: Gadget", "widgets: kind changed from Widget to Gadget"},
		{"[w]", "[]", "widgets: shortNames lost w"},
		{"name: v1", "name: v2", "widgets v1: removed"},
		{"served: true", "served: false", "widgets v1: served changed from true to false"},
		{"{status: {}}", "{}", "widgets v1 subresource status: removed"},
		{"name: Size", "name: Width", "widgets v1 column Size: removed"},
		{"color:", "hue:", "widgets v1 .color: removed"},
		{"required: [size]", "required: [size, color]", "widgets v1 : now requires color"},
		{"has(self.size)", "has(self.color)", "widgets v1 : has the new rule has(self.color)"},
		{"no size", "no size, optionalOldSelf: true", "widgets v1 : has the new rule has(self.size) (also on creation)"},
		{"type: integer", "type: number", "widgets v1 .size: type changed from integer to number"},
		{"minimum: 1", "minimum: 2", "widgets v1 .size: minimum changed from 1 to 2"},
		{"maximum: 9", "maximum: 8", "widgets v1 .size: maximum changed from 9 to 8"},
		{"[red, blue]", "[red, blue], default: red", "widgets v1 .color: default changed from <nil> to red"},
		{"default: 3", "default: 4", "widgets v1 .size: default changed from 3 to 4"},
		{"default: 3", "default: 3, enum: [3]", "widgets v1 .size: enum changed from <nil> to [3]"},
		{"default: 3", "default: 3, multipleOf: 3", "widgets v1 .size: multipleOf changed from <nil> to 3"},
		{"[red, blue]", "[red]", "widgets v1 .color: enum lost blue"},
		{"type: array", "type: array, maxItems: 100", "widgets v1 .tags: maxItems changed from <nil> to 100"},
		{"atomic", "set", "widgets v1 .tags: x-kubernetes-list-type changed from atomic to set"},
		{"a+", "b+", "widgets v1 .tags[*]: pattern changed from a+ to b+"},
		{"maxLength: 5", "maxLength: 4", "widgets v1 .labels[*]: maxLength changed from 5 to 4"},
	} {
		g := NewWithT(t)
		g.Expect(widgets).To(ContainSubstring(c.from))
		changes, err := compareDirectories(write(widgets), write(strings.Replace(widgets, c.from, c.to, 1)))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(strings.Join(changes, "\n")).To(Equal(c.want), "%q to %q", c.from, c.to)
	}
}

func TestADirectoryWithoutCRDsIsAnError(t *testing.T) {
	NewWithT(t).Expect(compareDirectories(t.TempDir(), t.TempDir())).Error().To(MatchError(ContainSubstring("holds no CRDs")))
}
