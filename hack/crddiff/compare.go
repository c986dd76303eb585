package main

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

type object = map[string]any

// comparison reports every difference that it does not know to be harmless.
type comparison struct{ changes []string }

func compare(old, current object) []string {
	c := &comparison{}
	c.each("", old, current, c.spec)
	return c.changes
}

func (c *comparison) report(path, format string, args ...any) {
	c.changes = append(c.changes, path+": "+fmt.Sprintf(format, args...))
}

// each lets entries be added, and compares those that were there.
func (c *comparison) each(prefix string, old, current object, compare func(path string, old, current object)) {
	for _, name := range slices.Sorted(maps.Keys(old)) {
		if _, kept := current[name]; kept {
			compare(prefix+name, asObject(old[name]), asObject(current[name]))
		} else {
			c.report(prefix+name, "removed")
		}
	}
}

func (c *comparison) spec(path string, old, current object) {
	for _, key := range changedKeys(old, current) {
		was, is := old[key], current[key]
		switch key {
		case "names":
			c.spec(path, asObject(was), asObject(is))
		case "shortNames", "categories":
			c.noneMissing(path, key+" lost", asList(was), asList(is))
		case "versions":
			c.each(path+" ", byField(was, "name"), byField(is, "name"), c.version)
		default:
			c.changed(path, key, was, is)
		}
	}
}

func (c *comparison) version(path string, old, current object) {
	for _, key := range changedKeys(old, current) {
		was, is := old[key], current[key]
		switch key {
		case "storage", "deprecated", "deprecationWarning":
		case "schema":
			c.schema(path+" ", asObject(asObject(was)["openAPIV3Schema"]), asObject(asObject(is)["openAPIV3Schema"]))
		case "subresources":
			c.each(path+" subresource ", asObject(was), asObject(is), c.spec)
		case "additionalPrinterColumns":
			c.each(path+" column ", byField(was, "name"), byField(is, "name"), func(string, object, object) {})
		case "selectableFields":
			c.noneMissing(path, key+" lost", asList(was), asList(is))
		default:
			c.changed(path, key, was, is)
		}
	}
}

func (c *comparison) schema(path string, old, current object) {
	for _, key := range changedKeys(old, current) {
		was, is := old[key], current[key]
		switch {
		case key == "description" || loosened(key, was, is):
		case key == "default" && was == nil && strings.Contains(path+".", " .status."):
			// It changes nothing that a user has asked for.
		case key == "properties":
			c.each(path+".", asObject(was), asObject(is), c.schema)
		case (key == "items" || key == "additionalProperties") && asObject(was) != nil && asObject(is) != nil:
			c.schema(path+"[*]", asObject(was), asObject(is))
		case key == "required":
			c.noneMissing(path, "now requires", asList(is), asList(was))
		case key == "enum" && was != nil:
			c.noneMissing(path, "enum lost", asList(was), asList(is))
		case key == "x-kubernetes-validations":
			c.noneMissing(path, "has the new rule", rules(is), rules(was))
		default:
			c.changed(path, key, was, is)
		}
	}
}

// loosened reports whether a constraint now admits all that it did.
func loosened(key string, was, is any) bool {
	before, wasNumber := was.(float64)
	after, isNumber := is.(float64)
	switch key {
	case "pattern", "enum":
		return is == nil
	case "maximum", "maxLength", "maxItems", "maxProperties":
		return !isNumber || (wasNumber && after >= before)
	case "minimum", "minLength", "minItems", "minProperties":
		return !isNumber || (wasNumber && after <= before)
	}
	return false
}

func (c *comparison) changed(path, key string, was, is any) {
	c.report(path, "%s changed from %v to %v", key, was, is)
}

func (c *comparison) noneMissing(path, what string, items, from []any) {
	for _, item := range items {
		if !slices.ContainsFunc(from, func(other any) bool { return reflect.DeepEqual(item, other) }) {
			c.report(path, "%s %v", what, item)
		}
	}
}

func changedKeys(old, current object) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(current))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return reflect.DeepEqual(old[key], current[key]) })
}

// rules leaves out the messages, which may be reworded.
func rules(validations any) (found []any) {
	for _, item := range asList(validations) {
		rule := fmt.Sprint(asObject(item)["rule"])
		if asObject(item)["optionalOldSelf"] == true {
			rule += " (also on creation)"
		}
		found = append(found, rule)
	}
	return found
}

func byField(list any, field string) object {
	items := object{}
	for _, item := range asList(list) {
		items[fmt.Sprint(asObject(item)[field])] = item
	}
	return items
}

func asObject(value any) object {
	fields, _ := value.(object)
	return fields
}

func asList(value any) []any {
	items, _ := value.([]any)
	return items
}
