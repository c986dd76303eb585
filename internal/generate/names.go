package generate

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/launch"
)

// longestName leaves room for a MachineSet's and a Machine's suffix in an instance's name.
const longestName = 51

// part is a group's MachineDeployment in one placement. Without a placement it is the group's
// KopsConfigTemplate, or its pool.
type part struct{ group, placement string }

// claim is the names that a part may have had, and those that it may take, the best first.
type claim struct {
	part
	former, wanted []string
}

// names holds the name of every part of every group.
type names struct {
	of map[part]string
	// unsure has the groups whose objects may exist under other names.
	unsure map[string]bool
}

// assignNames goes by all groups, so that a name does not depend on which are asked for. An object
// that exists keeps its name, since a new one would be another MachineDeployment with other nodes.
func assignNames(cluster string, groups []*launch.Group, existing *existingObjects) names {
	var configs, sole, several []claim
	for _, group := range groups {
		short := cloud.DNSName(longestName, cluster, group.Name)
		whole := part{group: group.Name}
		configs = append(configs, claim{part: whole, wanted: []string{short, uniqueName(cluster, whole)}})
		for _, placement := range group.Placements {
			p := part{group.Name, placement.Name}
			long := cloud.DNSName(longestName, cluster, group.Name, placement.Name)
			switch c := (claim{part: p, wanted: []string{long, uniqueName(cluster, p)}}); {
			case !strings.HasSuffix(group.Name, placement.Name):
				several = append(several, c)
			case len(group.Placements) > 1:
				c.former = []string{short}
				several = append(several, c)
			default:
				c.former, c.wanted[0] = []string{long}, short
				sole = append(sole, c)
			}
		}
	}
	n := names{of: map[part]string{}, unsure: map[string]bool{}}
	n.assign(configs, existing.configOwners())
	n.assign(slices.Concat(sole, several), existing.owners(deploymentKind))
	for _, c := range several {
		n.unsure[c.group] = n.unsure[c.group] || len(c.former) > 0
	}
	return n
}

// assign gives out the names of one kind. owners has the group of each existing object, by name.
func (n names) assign(claims []claim, owners map[string]string) {
	takenBy := map[string]string{}
	take := func(c claim, among []string, free func(name string) bool) {
		for _, name := range among {
			if _, taken := takenBy[name]; n.of[c.part] == "" && !taken && free(name) {
				n.of[c.part], takenBy[name] = name, c.group
			}
		}
	}
	for _, c := range claims {
		take(c, slices.Concat(c.wanted, c.former), func(name string) bool { return owners[name] == c.group })
	}
	for _, c := range claims {
		if rival, taken := takenBy[c.wanted[0]]; taken && n.of[c.part] == "" {
			n.unsure[c.group], n.unsure[rival] = true, true
		}
		take(c, c.wanted, func(name string) bool { _, exists := owners[name]; return !exists })
		if n.of[c.part] == "" {
			n.of[c.part] = c.wanted[len(c.wanted)-1]
		}
	}
}

// uniqueName differs for parts whose names differ only in punctuation, or in where the group's ends.
func uniqueName(cluster string, p part) string {
	return cloud.DNSName(longestName, cluster, p.group, p.placement, cloud.Digest([]byte(p.group+"/"+p.placement)))
}

// labelValue is the name, cut if a label cannot hold it.
func labelValue(name string) string {
	if len(name) <= validation.LabelValueMaxLength {
		return name
	}
	return cloud.DNSName(validation.LabelValueMaxLength, name)
}
