package change

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// rule judges a field whose value differs. A value is as JSON holds it, and nil if it is unset.
type rule func(c *Change, name string, from, to any)

// fields has a rule for each field of an object.
type fields map[string]rule

// compare is the rule for the whole object. A newer kOps may have a field that has no rule.
func (f fields) compare(c *Change, name string, from, to any) {
	before, after := object(from), object(to)
	for _, key := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		was, is, path := orNil(before[key]), orNil(after[key]), strings.TrimPrefix(name+"."+key, ".")
		if reflect.DeepEqual(was, is) {
			continue
		}
		if judge, known := f[key]; known {
			judge(c, path, was, is)
		} else {
			c.replace("%s changes, which this version of capkops does not know", path)
		}
	}
}

// andInPlace adds fields of which nothing old is left after nodeup has run, or which it does not read on a worker.
func (f fields) andInPlace(names string) fields {
	all := maps.Clone(f)
	for name := range strings.FieldsSeq(names) {
		all[name] = func(*Change, string, any, any) {}
	}
	return all
}

func replaced(because string) rule {
	return func(c *Change, name string, _, _ any) { c.replace("%s changes, and %s", name, because) }
}

// replacedIfUnset is for a field that can be set in place.
func replacedIfUnset(because string) rule {
	return func(c *Change, name string, _, to any) {
		if to == nil {
			c.replace("%s is no longer set, and %s", name, because)
		}
	}
}

// defaulted lets a field go from unset to its default, and back.
func defaulted(value string, otherwise rule) rule {
	return func(c *Change, name string, from, to any) {
		if (from != nil || to != value) && (to != nil || from != value) {
			otherwise(c, name, from, to)
		}
	}
}

// orNil keeps an empty object, which in kOps turns a feature on.
func orNil(value any) any {
	if list, ok := value.([]any); ok && len(list) == 0 || value == "" || value == false {
		return nil
	}
	return value
}

func object(value any) map[string]any {
	entries, _ := value.(map[string]any)
	return entries
}

func texts(value any) (all []string) {
	list, _ := value.([]any)
	for _, item := range list {
		if text, ok := item.(string); ok {
			all = append(all, text)
		}
	}
	return all
}

// without returns, in order, the items that others lacks.
func without(items, others []string) []string {
	return slices.Sorted(maps.Keys(sets.New(items...).Delete(others...)))
}
