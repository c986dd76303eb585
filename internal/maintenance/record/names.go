package record

import (
	"strings"
)

// Stored state names a Machine or a MachineDeployment by its bare name, and anything else by one of
// these and its name, as the CLI takes it. No object's name has a slash, so keys never collide.
const (
	KopsNodePrefix      = "kopsnode/"
	InstanceGroupPrefix = "ig/"
	MachinePoolPrefix   = "mp/"
)

// IsKopsNode reports whether a node's key is that of a KopsNode.
func IsKopsNode(key string) bool { return strings.HasPrefix(key, KopsNodePrefix) }

// NameNode gives the kind and the name of a node's object, for a message.
func NameNode(key string) string {
	if name, ok := strings.CutPrefix(key, KopsNodePrefix); ok {
		return "KopsNode " + name
	}
	return "Machine " + key
}

// NameGroup is NameNode for a group.
func NameGroup(key string) string {
	if name, ok := strings.CutPrefix(key, InstanceGroupPrefix); ok {
		return "instance group " + name
	}
	if name, ok := strings.CutPrefix(key, MachinePoolPrefix); ok {
		return "MachinePool " + name
	}
	return "MachineDeployment " + key
}

// NodeArgument names a node as the CLI takes it.
func NodeArgument(key string) string { return withKind("machine/", key) }

// GroupArgument names a group as the CLI takes it.
func GroupArgument(key string) string { return withKind("md/", key) }

func withKind(kind, key string) string {
	if strings.Contains(key, "/") {
		return key
	}
	return kind + key
}

// Deleting a KopsNode replaces nothing, so that advice must not carry over.
var adviceForKopsNodes = strings.NewReplacer(
	"replace the Machine", "replace the instance", "delete the Machine", "replace the instance", "delete this Machine", "replace this instance",
	"the Machine is deleted", "the instance is replaced", "a new Machine", "a new instance", "this Machine", "this node",
	"the Machine ", "the KopsNode ", "the Machine's", "the KopsNode's", "=ID, or replace it", "=ID, or replace the instance",
	"=ID or replace it", "=ID or replace the instance",
)

// Advise fits a message to the node that it is about. The rules and agents of every release write theirs for a Machine.
func Advise(key, message string) string {
	if !IsKopsNode(key) {
		return message
	}
	return adviceForKopsNodes.Replace(message)
}
