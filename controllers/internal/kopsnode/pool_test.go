package kopsnode

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestWhatAnInstanceWasLaunchedWith(t *testing.T) {
	old, current := strings.Repeat("a", 64), strings.Repeat("b", 64)
	for name, c := range map[string]struct {
		launch launch
		want   string
	}{
		"launched since the change":         {launch{withSecret: true, reported: current}, current},
		"with no agent, or an old one":      {launch{withSecret: true}, current},
		"its agent has yet to report":       {launch{withSecret: true, awaitsAgent: true}, ""},
		"listed only after the change":      {launch{withSecret: true, reported: old}, old},
		"a late report corrects the record": {launch{withSecret: true, recorded: current, reported: old}, old},
		"launched before":                   {launch{reported: old}, old},
		"launched before, and silent":       {launch{}, ""},
		"only its agent calls it current":   {launch{reported: current}, ""},
		"and no record is changed for that": {launch{recorded: old, reported: current, withSecret: true}, old},
		"it reports what an upgrade gave":   {launch{recorded: old, reported: strings.Repeat("c", 64), upgraded: true}, old},
		"it reports nonsense":               {launch{withSecret: true, reported: strings.Repeat("z", 100)}, ""},
	} {
		c.launch.secret = current
		digest, unknown := c.launch.createdWith()
		NewWithT(t).Expect(digest).To(Equal(c.want), name)
		NewWithT(t).Expect(unknown != nil).To(Equal(c.want == ""), name)
	}
}
