package packages

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
)

// maxPatternSize bounds memory: package regexp compiles a copy of x for each round of x{1000}, so
// that a pattern of 256 characters can take it over 40 MiB.
const maxPatternSize = 10_000

// matchWhole reports whether an RE2 pattern matches all of the text.
func matchWhole(pattern, text string) (bool, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return false, err
	}
	if size := expandedSize(parsed); size > maxPatternSize {
		return false, fmt.Errorf("its repetitions expand to %d terms, and at most %d are allowed", size, maxPatternSize)
	}
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return false, err
	}
	compiled.Longest()
	return slices.Equal(compiled.FindStringIndex(text), []int{0, len(text)}), nil
}

func expandedSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return size * max(1, re.Min, re.Max)
}
