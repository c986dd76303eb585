package packages

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func pick(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }

func randomText(random *rand.Rand, most int, pieces ...string) (text string) {
	for range random.IntN(most + 1) {
		text += pick(random, pieces...)
	}
	return text
}

func randomPattern(random *rand.Rand, depth int) string {
	if depth == 0 {
		return pick(random, "a", "a", "b", "ab", "", ".", "(?s:.)", "[ab]", "[^a]", `\pL`, "é", "(?i:É)", "(?i:Ab)", `\W`, `[^\s\S]`,
			"^", "$", "(?m:^)", "(?m:$)", `\b`, `\B`, `\Q \E`)
	}
	a, b := randomPattern(random, depth-1), randomPattern(random, random.IntN(depth))
	repetition := pick(random, "", "*", "*", "+", "?", "*?", "{0}", "{2}", "{0,2}", "{1,3}", "{2,}", "{0,}", "**")
	return pick(random, a+b, b+a, a+"|"+b, "("+a+")"+repetition, "(?:"+a+"|"+b+")"+repetition)
}

func TestPatternsMeanWhatTheyDoToRegexp(t *testing.T) {
	g, random, outcomes := NewWithT(t), rand.New(rand.NewPCG(1, 2)), map[bool]int{}
	for range 10000 {
		pattern := randomPattern(random, 1+random.IntN(5))
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			g.Expect(matchWhole(pattern, "")).Error().To(MatchError(err.Error()))
			continue
		}
		compiled.Longest()
		for range 12 {
			text := randomText(random, 5, "a", "a", "b", "ab", "A", "é", " ", "\n", "\xff")
			want := slices.Equal(compiled.FindStringIndex(text), []int{0, len(text)})
			if got, err := matchWhole(pattern, text); err != nil || got != want {
				t.Fatalf("%q on %q: got %v, %v; want %v", pattern, text, got, err, want)
			}
			outcomes[want]++
		}
	}
	g.Expect(outcomes).To(And(HaveLen(2), HaveEach(BeNumerically(">", 10000))))
}

func TestLongRepetitionsAreCountedExactly(t *testing.T) {
	for length, want := range map[int]bool{997: false, 998: true, 1000: true, 1001: false} {
		NewWithT(t).Expect(matchWhole(`\pL{998,1000}`, strings.Repeat("é", length))).To(Equal(want), fmt.Sprint(length))
	}
}
