package snapshot

import (
	"slices"
	"strings"

	"github.com/capkops/capkops/internal/maintenance/record"
)

// HasKopsNodes reports whether a group's key is not that of a MachineDeployment.
func HasKopsNodes(group string) bool {
	return strings.HasPrefix(group, record.InstanceGroupPrefix) || strings.HasPrefix(group, record.MachinePoolPrefix)
}

// MemberNoun is the kind of a group's nodes.
func MemberNoun(group string) string {
	if HasKopsNodes(group) {
		return "KopsNode"
	}
	return "Machine"
}

// Keys returns the capi.Key of each.
func Keys(workers []Worker) (keys []string) {
	for _, w := range workers {
		keys = append(keys, w.Key())
	}
	return keys
}

// Noun is what the nodes with these keys all are.
func Noun(keys ...string) string {
	switch {
	case !slices.ContainsFunc(keys, record.IsKopsNode):
		return "Machine"
	case slices.ContainsFunc(keys, func(key string) bool { return !record.IsKopsNode(key) }):
		return "node"
	}
	return "KopsNode"
}

// Names is for a list that follows its Noun. It leaves out the kind where that has said it.
func Names(keys []string) []string {
	names := slices.Clone(keys)
	if Noun(keys...) == "KopsNode" {
		for i := range names {
			names[i] = strings.TrimPrefix(names[i], record.KopsNodePrefix)
		}
	}
	return names
}

// GroupTitle names a group at the start of a line.
func GroupTitle(key string) string {
	name := record.NameGroup(key)
	return strings.ToUpper(name[:1]) + name[1:]
}
