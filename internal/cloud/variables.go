package cloud

import (
	"bytes"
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

// Variables holds the values that the user gave, and the variables that have been asked for.
type Variables struct {
	given    map[string]string
	declared map[string]Variable
}

// NewVariables takes values by name.
func NewVariables(given map[string]string) *Variables {
	return &Variables{given: given, declared: map[string]Variable{}}
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]+`)

// VariableName joins parts into a name that a shell accepts.
func VariableName(parts ...string) string {
	return notInVariable.ReplaceAllString(strings.ToUpper(strings.Join(parts, "_")), "_")
}

// IsPlaceholder says whether a value is a variable that was left without one.
func IsPlaceholder(value string) bool { return strings.HasPrefix(value, "${") }

// Value returns the variable's value, or its placeholder.
func (v *Variables) Value(variable Variable) string {
	// Names such as a-b and a.b would otherwise share a variable.
	for other, taken := v.declared[variable.Name]; taken && other.Meaning != variable.Meaning; other, taken = v.declared[variable.Name] {
		variable.Name += "_"
	}
	if _, taken := v.declared[variable.Name]; !taken {
		v.declared[variable.Name] = variable
	}
	if value, set := v.given[variable.Name]; set {
		return value
	}
	return "${" + variable.Name + "}"
}

// Check refuses values that are mistakes, once every variable has been asked for.
func (v *Variables) Check() error {
	for _, name := range slices.Sorted(maps.Keys(v.given)) {
		variable, declared := v.declared[name]
		if !declared {
			return fmt.Errorf("there is no variable %q: these manifests have [%s]", name, strings.Join(slices.Sorted(maps.Keys(v.declared)), " "))
		}
		// The AWS CLI prints None when it finds nothing, and tabs between several results.
		if value := v.given[name]; value == "" || value == "None" || strings.ContainsAny(value, " \t\r\n") || !strings.HasPrefix(value, variable.Prefix) {
			return fmt.Errorf("variable %s is %q: make it %s, and only that", name, value, variable.Meaning)
		}
	}
	return nil
}

// LeftIn lists the variables whose placeholders remain in the manifests.
func (v *Variables) LeftIn(manifests []byte) []Variable {
	var left []Variable
	for _, name := range slices.Sorted(maps.Keys(v.declared)) {
		if bytes.Contains(manifests, []byte("${"+name+"}")) {
			left = append(left, v.declared[name])
		}
	}
	return left
}

var plainWord = regexp.MustCompile(`^[-A-Za-z0-9_.,:/=@]+$`)

// Command writes a command line that is safe to paste, whatever the store holds.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(OneLine(word), "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

var notPrintable = regexp.MustCompile(`[\p{C}\p{Zl}\p{Zp}]`)

// OneLine replaces line breaks and control characters with spaces.
func OneLine(text string) string { return notPrintable.ReplaceAllString(text, " ") }
