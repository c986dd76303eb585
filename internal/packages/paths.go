package packages

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/problem"
)

// claim is a path at which a package has a file.
type claim struct {
	path  string
	owner Name
}

func appendClaims(claims []claim, owner Name, paths []string) []claim {
	for _, path := range paths {
		claims = append(claims, claim{path, owner})
	}
	return claims
}

// refuseSharedPaths stops each package that would arrive at a path which another claims.
func (p *Plan) refuseSharedPaths(names []Name) {
	if !slices.ContainsFunc(names, func(name Name) bool { return p.entries[name].arriving() }) {
		return
	}
	var claims []claim
	for _, name := range names {
		if e := p.entries[name]; e.to != nil && (e.problem == nil || e.installed != nil) {
			claims = appendClaims(claims, name, e.to.paths)
		}
	}
	refuse := func(name, other Name, path string) {
		if e := p.entries[name]; name != other && e.arriving() {
			e.problem = problem.New(bootstrapv1.PackagePathConflictReason,
				"packages %s and %s both claim %s: keep them on different Machines, or fix one in a new bundle", name, other, path)
		}
	}
	for outer, inner := range overlaps(claims, comparePaths) {
		refuse(outer.owner, inner.owner, outer.path)
		refuse(inner.owner, outer.owner, outer.path)
	}
}

// overlaps sorts the claims, and yields each that lies at or beneath another, after the nearest
// such. Any two claims that overlap are thus joined by a chain of these pairs.
func overlaps(claims []claim, compare func(a, b string) (order int, overlap bool)) iter.Seq2[claim, claim] {
	slices.SortFunc(claims, func(a, b claim) int {
		if order, _ := compare(a.path, b.path); order != 0 {
			return order
		}
		return cmp.Compare(a.owner, b.owner)
	})
	return func(yield func(outer, inner claim) bool) {
		var above []claim
		for _, inner := range claims {
			for ; len(above) > 0; above = above[:len(above)-1] {
				outer := above[len(above)-1]
				if _, overlap := compare(outer.path, inner.path); overlap {
					if !yield(outer, inner) {
						return
					}
					break
				}
			}
			above = append(above, inner)
		}
	}
}

// comparePaths orders paths as if each ended in a slash, which puts /a/b straight after /a and
// never /a.b between them. They overlap if one is the other or a directory of it.
func comparePaths(a, b string) (order int, overlap bool) {
	if len(a) > len(b) {
		order, overlap = comparePaths(b, a)
		return -order, overlap
	}
	switch order = strings.Compare(a, b[:len(a)]); {
	case order != 0 || len(a) == len(b):
		return order, order == 0
	case b[len(a)] == '/':
		return -1, true
	}
	return cmp.Compare('/', b[len(a)]), false
}
