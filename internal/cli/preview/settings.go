package preview

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/summary"
)

const maxValueLength = 100

var (
	// settingNames are friendlier than the keys of nodeup's configuration. One with no name is told of elsewhere, or is a digest.
	settingNames = map[string]string{
		"KubeletConfig": "kubelet", "containerdConfig": "containerd", "KubeProxy": "kube-proxy", "SysctlParameters": "sysctl",
		"FileAssets": "file asset", "Hooks": "hook", "CAs": "certificate authority", "KeypairIDs": "keypair",
		"Assets": "", "images": "", "KubernetesVersion": "", "NodeupConfigHash": "",
	}
	digest = regexp.MustCompile(`[0-9a-f]{40}`)
)

// readable renames the top of one of nodeup's documents, and turns its lists of named things into objects.
func readable(document map[string]any) map[string]any {
	renamed := map[string]any{}
	for key, value := range document {
		name, known := settingNames[key]
		if key == "FileAssets" || key == "Hooks" {
			value = byName(value, map[string]any{})
		}
		if !known || name != "" {
			renamed[cmp.Or(name, key)] = value
		}
	}
	return renamed
}

// byName gives each item a value that is not shown, so that a line says only that it changes.
func byName(list any, into map[string]any) map[string]any {
	items, _ := list.([]any)
	for _, item := range items {
		if object, ok := item.(map[string]any); ok {
			name := fmt.Sprint(cmp.Or(object["path"], object["name"], any("without a name")))
			earlier, _ := into[name].([]any)
			into[name] = append(earlier, object)
		} else {
			byName(item, into)
		}
	}
	return into
}

func keysOfBoth[V any](a, b map[string]V) []string {
	return slices.Sorted(maps.Keys(sets.KeySet(a).Union(sets.KeySet(b))))
}

func sameValue(a, b any) bool { return reflect.DeepEqual(a, b) }

// compare adds a line for each setting that differs. A value is as JSON holds it.
func (l *lines) compare(keys []string, was, is any) {
	if sameValue(was, is) {
		return
	}
	before, wasObject := was.(map[string]any)
	after, isObject := is.(map[string]any)
	if (wasObject || was == nil) && (isObject || is == nil) && len(before)+len(after) > 0 {
		for _, key := range keysOfBoth(before, after) {
			l.compare(append(slices.Clip(keys), key), before[key], after[key])
		}
		return
	}
	name := mask(settingName(keys))
	from, fromShown := show(was)
	to, toShown := show(is)
	switch added, removed := itemsOnlyIn(is, was), itemsOnlyIn(was, is); {
	case len(added)+len(removed) > 0 && !slices.Contains(added, "") && !slices.Contains(removed, ""):
		for _, item := range removed {
			l.add(term.None, "%s: %s is removed", name, item)
		}
		for _, item := range added {
			l.add(term.None, "%s: %s is added", name, item)
		}
	case fromShown && toShown:
		l.add(term.None, "%s: %s -> %s", name, from, to)
	case was == nil:
		l.add(term.None, "%s is added", name)
	case is == nil:
		l.add(term.None, "%s is removed", name)
	default:
		l.add(term.None, "%s changes", name)
	}
}

func settingName(keys []string) string {
	switch {
	case len(keys) == 3 && keys[1] == "nodeLabels":
		return "label " + keys[2]
	case len(keys) == 2 && keys[1] == "taints":
		return "taint"
	}
	return strings.TrimSpace(keys[0] + " " + strings.Join(keys[1:], "."))
}

// show gives a value that is short, and neither hidden nor a digest.
func show(value any) (text string, shown bool) {
	switch value := value.(type) {
	case nil:
		return "unset", true
	case bool:
		return strconv.FormatBool(value), true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	case string:
		if len(value) <= maxValueLength && !strings.Contains(value, "\n") && !summary.Fingerprint.MatchString(value) && !digest.MatchString(value) {
			return cmp.Or(value, `""`), true
		}
	}
	return "", false
}

// itemsOnlyIn has an empty text for an item that cannot be shown.
func itemsOnlyIn(list, other any) (texts []string) {
	items, _ := list.([]any)
	others, _ := other.([]any)
	for _, item := range items {
		if !slices.ContainsFunc(others, func(o any) bool { return sameValue(o, item) }) {
			text, _ := show(item)
			texts = append(texts, text)
		}
	}
	return texts
}
