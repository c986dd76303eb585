package kopsconfig

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestWhatAPoolStillHas(t *testing.T) {
	waiting := outdated{Revision: "1", Configuration: "a", Instances: []string{"i-1"}}
	for name, c := range map[string]struct {
		had  outdated
		pool poolState
		want outdated
	}{
		"nothing changes":          {outdated{}, poolState{"1", []string{"i-1"}, "a", "a"}, outdated{}},
		"the data changes":         {outdated{}, poolState{"1", []string{"i-1"}, "a", "b"}, waiting},
		"and changes again":        {waiting, poolState{"1", []string{"i-1"}, "b", "c"}, waiting},
		"a move drops the status":  {waiting, poolState{"", []string{"i-1"}, "b", "b"}, waiting},
		"no launch template yet":   {outdated{}, poolState{"", nil, "a", "b"}, outdated{}},
		"a provider without one":   {outdated{}, poolState{"", []string{"i-1"}, "a", "b"}, outdated{Instances: []string{"i-1"}}},
		"taken back unseen":        {outdated{Revision: "1", Configuration: "a"}, poolState{"1", nil, "b", "a"}, outdated{}},
		"taken back once seen":     {outdated{Revision: "1", Configuration: "a"}, poolState{"2", nil, "b", "a"}, outdated{Revision: "2", Configuration: "b"}},
		"launched in the meantime": {waiting, poolState{"2", []string{"i-1", "i-2"}, "b", "b"}, outdated{Instances: []string{"i-1", "i-2"}}},
		"replaced one by one":      {outdated{Instances: []string{"i-1", "i-2"}}, poolState{"", []string{"i-2", "i-3"}, "b", "b"}, outdated{Instances: []string{"i-2"}}},
	} {
		NewWithT(t).Expect(c.had.next(c.pool)).To(Equal(c.want), name)
	}
}
