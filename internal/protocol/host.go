package protocol

import (
	"encoding/json"
	"slices"

	"github.com/capkops/capkops/api/node"
)

// The fields of a Body that the first release's agent ignores.
const (
	FieldUpgrade      = "upgrade"
	FieldApplyTimeout = "applyTimeoutSeconds"
	FieldLive         = "live"
	FieldUnits        = "units"
	FieldPatch        = "patch"
)

// EtcdManifestPrefix begins the paths of etcd's static pods on a control-plane host.
const EtcdManifestPrefix = "/etc/kubernetes/manifests/etcd-"

// HostStatus returns what a Node's agent says of its host, which is zero if it says nothing.
func HostStatus(annotations map[string]string) node.HostStatus {
	var status node.HostStatus
	if json.Unmarshal([]byte(annotations[node.HostAnnotation]), &status) != nil || status.Agent != annotations[node.ComponentAnnotationPrefix+"agent"] {
		return node.HostStatus{}
	}
	return status
}

// Understands reports whether a Node's agent says that it acts on a field of a Body.
func Understands(annotations map[string]string, field string) bool {
	return slices.Contains(HostStatus(annotations).Understands, field)
}

// CustomizedRefusal says why a node with customized files is not upgraded, and what to do instead.
func CustomizedRefusal(files string) string {
	return "an upgrade would undo what a hook or a command has changed in " + files + ": replace the Machine, and for later upgrades " +
		"first put the setting in the kOps spec (such as containerd.configAdditions), the KopsConfig's files or a drop-in"
}
