package change

import (
	"cmp"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

var (
	changesSource = replaced("the node may keep the registry credentials of the old one")
	firstBootOnly = replaced("only a node's first boot runs them")
)

// specFields are those of a KopsConfig's spec, whose kubelet has kOps's names.
var specFields = fields{
	"instanceGroup":      changesGroup,
	"configSource":       defaulted(string(bootstrapv1.ConfigSourcePinned), changesSource),
	"agent":              defaulted(string(bootstrapv1.AgentInstall), replaced("an agent can neither install nor remove itself")),
	"preNodeupCommands":  firstBootOnly,
	"postNodeupCommands": firstBootOnly,
	"kubelet":            kubeletFields.compare,
}.andInPlace(`dockerConfig files maxUserDataBytes taints`)

// CompareSpecs returns why one KopsConfig's spec cannot follow another in place. It is for a
// caller that has no state store, and so cannot have the target that Compare takes.
func CompareSpecs(from, to bootstrapv1.KopsConfigSpec) (needsReplacement []string) {
	var c Change
	var before, after map[string]any
	if err := cmp.Or(convert(from, &before), convert(to, &after)); err != nil {
		return []string{"the specs cannot be compared: " + err.Error()}
	}
	specFields.compare(&c, "", before, after)
	return c.NeedsReplacement
}
