package change

import (
	"bytes"
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/summary"
)

// Difference sorts what two configurations differ in into the few things that can change while a
// node is in service, and all the rest.
type Difference struct {
	// NeedsNodeup names the first of the rest, or nothing.
	NeedsNodeup string

	Agent, TrustedKeys bool
	// Labels are the keys of those that are new, changed or dropped.
	Labels []string
	// Taints says that they differ, and TargetTaints are all of the target's.
	Taints       bool
	TargetTaints []bootstrapv1.Taint
	// Files are the paths of those that are new, or have another content, owner or mode, and SameFiles those of the others.
	Files, SameFiles []string
	// CA is the target's.
	CA CA
}

// CA is the cluster's certificate authority as a configuration has it.
type CA struct {
	// Bundle is PEM.
	Bundle string
	// KeypairID names the one that signs.
	KeypairID string
}

// Diff reads only the sections that the first release stored.
func Diff(installed, target summary.Summary) Difference {
	from, fromErr := parse(installed)
	to, toErr := parse(target)
	if cmp.Or(fromErr, toErr) != nil {
		return Difference{NeedsNodeup: "the summary of a configuration is damaged"}
	}
	oldAgent, oldDownloads := splitArtifacts(installed)
	agent, downloads := splitArtifacts(target)
	oldSigner, oldKeys, _ := strings.Cut(string(installed["trust"]), "\n")
	signer, keys, _ := strings.Cut(string(target["trust"]), "\n")
	oldKubelet, kubelet := object(from.fields["KubeletConfig"]), object(to.fields["KubeletConfig"])
	d := Difference{
		Agent: oldAgent != agent, TrustedKeys: oldKeys != keys, Files: changedFiles(installed, target), CA: to.ca(),
		Labels: changedKeys(object(oldKubelet["nodeLabels"]), object(kubelet["nodeLabels"])),
		Taints: !reflect.DeepEqual(oldKubelet["taints"], kubelet["taints"]), TargetTaints: to.taints(),
	}
	d.SameFiles = without(to.files, d.Files)
	var explained []string
	if d.Taints || len(d.Labels) > 0 {
		explained = []string{"NodeupConfigHash"}
	}
	differs := func(section string) bool { return !bytes.Equal(installed[section], target[section]) }
	d.NeedsNodeup = cmp.Or(
		when(from.fields["KubernetesVersion"] != to.fields["KubernetesVersion"], "the Kubernetes version changes"),
		when(differs("versions"), "the version of kOps or Kubernetes changes"),
		when(d.CA != from.ca() || oldSigner != signer, "the certificate authorities or the signer change"),
		when(len(changedKeys(oldKubelet, kubelet, "nodeLabels", "taints")) > 0, "the kubelet's configuration changes"),
		naming("the node configuration changes in ", changedKeys(from.fields, to.fields, "KubeletConfig")),
		naming("the boot configuration changes in ", changedKeys(from.boot, to.boot, explained...)),
		when(oldDownloads != downloads, "nodeup or what it downloads changes"),
		when(differs("environment"), "nodeup's environment changes"),
		when(differs("first-boot-commands"), "the first-boot commands change"),
		naming("a file is dropped: ", without(from.files, to.files)),
		naming("nodeup writes the same file: ", without(d.Files, without(d.Files, to.nodeupPaths()))),
	)
	return d
}

// Names says in a few words what can change in service, and is empty if nothing does.
func (d Difference) Names() []string {
	return slices.DeleteFunc([]string{
		when(d.Agent, "the agent"), when(d.TrustedKeys, "trusted keys"), when(len(d.Labels) > 0, "labels"), when(d.Taints, "taints"), list(d.Files),
	}, func(name string) bool { return name == "" })
}

func when(is bool, text string) string {
	if is {
		return text
	}
	return ""
}

func naming(text string, names []string) string { return when(len(names) > 0, text+list(names)) }

func changedKeys(from, to map[string]any, except ...string) []string {
	return slices.DeleteFunc(sets.List(sets.KeySet(from).Union(sets.KeySet(to)).Delete(except...)), func(key string) bool {
		return reflect.DeepEqual(from[key], to[key])
	})
}

// changedFiles reads lines of a path, an owner, a mode and a fingerprint, of which only the path may have spaces.
func changedFiles(installed, target summary.Summary) []string {
	paths := map[string]bool{}
	lines := func(s summary.Summary) []string { return slices.Collect(strings.Lines(string(s["files"]))) }
	for _, line := range without(lines(target), lines(installed)) {
		words := strings.Split(line, " ")
		paths[strings.Join(words[:max(1, len(words)-3)], " ")] = true
	}
	return slices.Sorted(maps.Keys(paths))
}

// splitArtifacts tells the agent's lines by their place. A summary lists nodeup and then the agent,
// each at most once for an architecture, and then the assets, whose digests nodeup's configuration has too.
func splitArtifacts(s summary.Summary) (agent, others string) {
	const agentPart = 1
	part, seen := 0, sets.New[string]()
	for line := range strings.Lines(string(s["artefacts"])) {
		architecture, _, _ := strings.Cut(line, " ")
		if seen.Has(architecture) {
			part, seen = part+1, sets.New[string]()
		}
		seen.Insert(architecture)
		digest := strings.TrimSpace(line[strings.LastIndex(line, ":")+1:])
		if part == agentPart && s.HasAgent() && !bytes.Contains(s["nodeup-config"], []byte(digest)) {
			agent += line
		} else {
			others += line
		}
	}
	return agent, others
}

// ca is in the boot configuration of a node that kops-controller serves.
func (c *configuration) ca() CA {
	const name = "kubernetes-ca"
	pinned, _ := object(c.fields["CAs"])[name].(string)
	served, _ := object(c.boot["ConfigServer"])["CACertificates"].(string)
	id, _ := object(c.fields["KeypairIDs"])[name].(string)
	return CA{Bundle: cmp.Or(pinned, served), KeypairID: id}
}
