package change

import (
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
)

var unitExtensions = strings.Fields(".automount .device .mount .path .scope .service .slice .socket .swap .target .timer")

// hook is kOps's HookSpec.
type hook map[string]any

// disabled hooks have nodeup stop and disable a unit, which may be one of the image's.
func (h hook) disabled() bool { return h["enabled"] == false }

func (h hook) runs() bool {
	return !h.disabled() && (h["execContainer"] != nil || h["manifest"] != nil)
}

// definition is what goes into the unit's file.
func (h hook) definition() hook {
	definition := maps.Clone(h)
	delete(definition, "enabled")
	return definition
}

// unitName is nodeup's name for the unit of a hook.
func unitName(hookName string) string {
	if slices.Contains(unitExtensions, path.Ext(hookName)) {
		return hookName
	}
	return hookName + ".service"
}

// hooks returns them by unit. The group's come first, and hide the cluster's of the same name.
func (c *configuration) hooks() map[string]hook {
	units := map[string]hook{}
	for list, hooks := range c.Hooks {
		for i, h := range hooks {
			name, _ := h["name"].(string)
			if name == "" {
				if name = fmt.Sprint("kops-hook-", i); list == 0 {
					name += "-ig"
				}
			}
			if _, hidden := units[unitName(name)]; !hidden {
				units[unitName(name)] = h
			}
		}
	}
	return units
}

func (c *Change) compareHooks(from, to map[string]hook) {
	for _, unit := range slices.Sorted(maps.Keys(to)) {
		switch was, is := from[unit], to[unit]; {
		case !is.runs():
		case was.runs() && reflect.DeepEqual(was.definition(), is.definition()):
			c.Upgrade.HoldHooks = append(c.Upgrade.HoldHooks, unit)
		default:
			c.Upgrade.RunHooks = append(c.Upgrade.RunHooks, unit)
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(from)) {
		switch was, is := from[unit], to[unit]; {
		case is.runs():
		case was.runs():
			c.Upgrade.RemoveHooks = append(c.Upgrade.RemoveHooks, unit)
		case was.disabled() && !is.disabled():
			c.replace("the hook that disables %s is dropped, and nodeup would not enable that unit again", unit)
		}
	}
}
