package packages

import (
	"cmp"
	"iter"
	"maps"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/problem"
)

const defaultValuePattern = `[A-Za-z0-9_.,:/@=+-]*`

var (
	// systemdPath matches where a value could become part of a unit.
	systemdPath = regexp.MustCompile(`^/(etc|run|lib|usr/lib|usr/local/lib)/systemd/`)
	// systemd's EnvironmentFile reads this form as a shell does.
	shellEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
)

// checkValues never repeats a value in a problem: someone may have put a secret there.
func checkValues(declared []bootstrapv1.PackageValue, given map[string]bootstrapv1.PackageText) *problem.Problem {
	values := newTemplateValues(declared, given).plain
	for _, d := range declared {
		value, ok := values[d.Name]
		if !ok {
			return problem.New(bootstrapv1.PackageValuesInvalidReason, "it needs spec.values.%s: set it", d.Name)
		}
		pattern := cmp.Or(d.Pattern, defaultValuePattern)
		matches, err := matchWhole(pattern, value)
		if err != nil {
			return problem.New(bootstrapv1.PackageInvalidReason, "the pattern of its value %s cannot be used (%v): fix it in a new bundle", d.Name, err)
		}
		if !matches || strings.ContainsFunc(value, unicode.IsControl) {
			return problem.New(bootstrapv1.PackageValuesInvalidReason, "make spec.values.%s one line that matches %s", d.Name, pattern)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, known := values[name]; !known {
			return problem.New(bootstrapv1.PackageValuesInvalidReason, "it has no value %.64q: give only %q", name, slices.Sorted(maps.Keys(values)))
		}
	}
	return nil
}

// templateValues are the declared values that are given or have a default.
type templateValues struct {
	plain map[string]string
	// quoted is filled on demand, so that a value is quoted once however often it is used.
	quoted map[placeholder]string
}

type placeholder struct{ name, filter string }

func newTemplateValues(declared []bootstrapv1.PackageValue, given map[string]bootstrapv1.PackageText) templateValues {
	values := templateValues{plain: map[string]string{}, quoted: map[placeholder]string{}}
	for _, d := range declared {
		if value, ok := given[d.Name]; ok {
			values.plain[d.Name] = string(value)
		} else if d.Default != nil {
			values.plain[d.Name] = string(*d.Default)
		}
	}
	return values
}

// measure returns the size that a file will have.
func (v templateValues) measure(f bootstrapv1.PackageFile) (size int, fault *problem.Problem) {
	if f.Template == "" {
		return len(f.Content), nil
	}
	if systemdPath.MatchString(path.Clean(string(f.Path))) {
		return 0, problem.New(bootstrapv1.PackageInvalidReason, "%s is systemd's and cannot be a template: give the unit its values through an EnvironmentFile", f.Path)
	}
	for text, ok := range v.pieces(f.Template) {
		if !ok {
			return 0, problem.New(bootstrapv1.PackageInvalidReason, "the template of %s has a placeholder that is malformed or not declared, %.80q: fix it in a new bundle", f.Path, text)
		}
		size += len(text)
	}
	return size, nil
}

// fill returns the content of a file that has been measured. It is never nil, which JSON would tell from empty.
func (v templateValues) fill(f bootstrapv1.PackageFile) []byte {
	if f.Template == "" {
		return []byte(f.Content)
	}
	size, _ := v.measure(f)
	content := make([]byte, 0, size)
	for text := range v.pieces(f.Template) {
		content = append(content, text...)
	}
	return content
}

// pieces yields a template's output in order, and a bad placeholder as it is written, with false.
// It makes one pass, so that nothing in a value is read as a placeholder.
func (v templateValues) pieces(template string) iter.Seq2[string, bool] {
	return func(yield func(string, bool) bool) {
		done := 0
		for at := 0; ; {
			skip := strings.Index(template[at:], "{{")
			if skip < 0 {
				yield(template[done:], true)
				return
			}
			at += skip
			p, length := parsePlaceholder(template[at:])
			if length == 0 {
				at++
				continue
			}
			text, known := v.quote(p)
			if !known {
				text = template[at : at+length]
			}
			if !yield(template[done:at], true) || !yield(text, known) {
				return
			}
			at += length
			done = at
		}
	}
}

// parsePlaceholder reads text that starts with "{{", and returns the length of the placeholder there,
// or zero. A malformed one has no name, and is refused so that a typo is not written to a node.
func parsePlaceholder(text string) (p placeholder, length int) {
	skipSpaces := func(text string) string { return strings.TrimLeft(text, " ") }
	named, ok := strings.CutPrefix(skipSpaces(text[len("{{"):]), "values.")
	if !ok {
		return placeholder{}, 0
	}
	var rest string
	p.name, rest = cutWord(named)
	rest, filtered := strings.CutPrefix(skipSpaces(rest), "|")
	if filtered {
		p.filter, rest = cutWord(skipSpaces(rest))
	}
	rest, closed := strings.CutPrefix(skipSpaces(rest), "}}")
	if !closed || p.name == "" || (filtered && p.filter != "json" && p.filter != "shell") {
		return placeholder{}, len(text) - len(named)
	}
	return p, len(text) - len(rest)
}

func cutWord(text string) (word, rest string) {
	rest = strings.TrimLeftFunc(text, syntax.IsWordChar)
	return text[:len(text)-len(rest)], rest
}

func (v templateValues) quote(p placeholder) (text string, known bool) {
	if text, known = v.quoted[p]; known {
		return text, true
	}
	if text, known = v.plain[p.name]; !known {
		return "", false
	}
	switch p.filter {
	case "json":
		text = string(encode(text))
	case "shell":
		text = `"` + shellEscaper.Replace(text) + `"`
	}
	v.quoted[p] = text
	return text, true
}
