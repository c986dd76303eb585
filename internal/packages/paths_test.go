package packages

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestEveryPackageThatSharesAPathIsFound(t *testing.T) {
	g, random, shared := NewWithT(t), rand.New(rand.NewPCG(5, 6)), 0
	for range 5000 {
		claims := make([]claim, 2+random.IntN(7))
		for i := range claims {
			// "." sorts before the slash and "0" after it.
			claims[i] = claim{path: "/a" + randomText(random, 3, "/a", "/b", ".", "0"), owner: Name(pick(random, "p", "q", "r", "s"))}
		}
		want, got := map[Name]bool{}, map[Name]bool{}
		for _, a := range claims {
			for _, b := range claims {
				if a.owner != b.owner && strings.HasPrefix(b.path+"/", a.path+"/") {
					want[a.owner], want[b.owner] = true, true
				}
			}
		}
		for outer, inner := range overlaps(claims, comparePaths) {
			g.Expect(inner.path + "/").To(HavePrefix(outer.path + "/"))
			if outer.owner != inner.owner {
				got[outer.owner], got[inner.owner] = true, true
			}
		}
		g.Expect(got).To(Equal(want), "%v", claims)
		shared += len(want)
	}
	g.Expect(shared).To(BeNumerically(">", 5000))
}

func TestOverlapsTakesNoMoreThanASort(t *testing.T) {
	const count = maxPackages * 64
	for name, c := range map[string]struct {
		path  func(i int) string
		pairs int
	}{
		"apart":  {func(i int) string { return fmt.Sprint("/etc/", i) }, 0},
		"equal":  {func(int) string { return "/etc/a" }, count - 1},
		"nested": {func(i int) string { return strings.Repeat("/a", 1+i%256) }, count - 1},
	} {
		var claims []claim
		for i := range count {
			claims = append(claims, claim{path: c.path(i), owner: Name(fmt.Sprint(i % maxPackages))})
		}
		comparisons, pairs := 0, 0
		for range overlaps(claims, func(a, b string) (int, bool) { comparisons++; return comparePaths(a, b) }) {
			pairs++
		}
		NewWithT(t).Expect(pairs).To(Equal(c.pairs), name)
		NewWithT(t).Expect(comparisons).To(BeNumerically("<", 2*count*bits.Len(count)), name)
	}
}
