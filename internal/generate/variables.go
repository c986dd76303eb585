package generate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Variable is something that the store cannot tell.
type Variable struct {
	Name, Meaning string
	// Lookup is a shell command that prints the value. It is empty if the value is a choice.
	Lookup string
	// Prefix is what every value begins with.
	Prefix string
}

type variables struct {
	values map[string]string
	used   map[string]Variable
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]+`)

func variableName(parts ...string) string {
	return notInVariable.ReplaceAllString(strings.ToUpper(strings.Join(parts, "_")), "_")
}

// or returns known, or else the variable's value or its placeholder.
func (v *variables) or(known string, variable Variable) string {
	if known != "" {
		return known
	}
	// Names such as a-b and a.b would otherwise share a variable.
	for other, taken := v.used[variable.Name]; taken && other != variable; other, taken = v.used[variable.Name] {
		variable.Name += "_"
	}
	v.used[variable.Name] = variable
	if value, set := v.values[variable.Name]; set {
		return value
	}
	return "${" + variable.Name + "}"
}

// unset lists the variables with no value, and refuses values that are mistakes.
func (v *variables) unset() ([]Variable, error) {
	names := slices.Sorted(maps.Keys(v.used))
	for _, name := range slices.Sorted(maps.Keys(v.values)) {
		if _, used := v.used[name]; !used {
			return nil, fmt.Errorf("there is no variable %q: these manifests have [%s]", name, strings.Join(names, " "))
		}
		// The AWS CLI prints None when it finds nothing, and tabs between several results.
		if value := v.values[name]; value == "" || value == "None" || strings.ContainsAny(value, " \t\r\n") || !strings.HasPrefix(value, v.used[name].Prefix) {
			return nil, fmt.Errorf("variable %s is %q: make it %s, and only that", name, value, v.used[name].Meaning)
		}
	}
	var unset []Variable
	for _, name := range names {
		if _, set := v.values[name]; !set {
			unset = append(unset, v.used[name])
		}
	}
	return unset, nil
}

var plainWord = regexp.MustCompile(`^[-A-Za-z0-9_.,:/=@]+$`)

// command writes a command line that is safe to paste, whatever the store holds.
func command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(oneLine(word), "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

var notPrintable = regexp.MustCompile(`[\p{C}\p{Zl}\p{Zp}]`)

func oneLine(text string) string { return notPrintable.ReplaceAllString(text, " ") }
