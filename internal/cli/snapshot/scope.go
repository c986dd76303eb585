package snapshot

import (
	"slices"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// Scope is one node or one group, by its capi.Key. If it is zero, it is a whole cluster.
type Scope struct{ Node, Group string }

// IsCluster reports whether nothing is left out.
func (s Scope) IsCluster() bool { return s == Scope{} }

// OfKopsNodes reports whether the Scope can have no Machine.
func (s Scope) OfKopsNodes() bool { return record.IsKopsNode(s.Node) || HasKopsNodes(s.Group) }

// Noun is the kind of the nodes of a Scope that is not a cluster.
func (s Scope) Noun() string {
	if s.Node != "" {
		return Noun(s.Node)
	}
	return MemberNoun(s.Group)
}

// Has reports whether a node of the cluster is in the Scope.
func (s Scope) Has(holder capi.Holder) bool {
	return (s.Node == "" || capi.Key(holder) == s.Node) && (s.Group == "" || capi.GroupKey(holder) == s.Group)
}

// Within returns the Snapshot with only the scope's nodes, and their groups.
func (s *Snapshot) Within(scope Scope) *Snapshot {
	part := *s
	part.scope = scope
	part.Workers = slices.DeleteFunc(slices.Clone(s.Workers), func(w Worker) bool { return !scope.Has(w.Holder) })
	part.Groups = slices.DeleteFunc(slices.Clone(s.Groups), func(g capi.Group) bool { return !part.hasGroup(capi.Key(g)) })
	return &part
}

// hasGroup takes an empty key for the nodes that have no group.
func (s *Snapshot) hasGroup(key string) bool {
	return s.scope.IsCluster() || (key != "" && key == s.scope.Group) ||
		slices.ContainsFunc(s.Workers, func(w Worker) bool { return capi.GroupKey(w.Holder) == key })
}

// Group returns the one with a key, or nil.
func (s *Snapshot) Group(key string) capi.Group {
	if i := slices.IndexFunc(s.Groups, func(g capi.Group) bool { return capi.Key(g) == key }); i >= 0 {
		return s.Groups[i]
	}
	return nil
}
