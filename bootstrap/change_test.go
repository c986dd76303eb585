package bootstrap_test

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/teststore"
)

// These tests are here because only this package may import kOps. If one fails for a new field, read
// what nodeup does with that on a worker, and give it a rule in internal/change.

var unclassified = ContainElement(ContainSubstring("does not know"))

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return cmp.Or(name, field.Name)
}

func TestEveryFieldOfNodeupIsClassified(t *testing.T) {
	g := NewWithT(t)
	for _, c := range []struct {
		section, parent string
		of              reflect.Type
	}{
		{"boot-config", "", reflect.TypeFor[nodeup.BootConfig]()},
		{"nodeup-config", "", reflect.TypeFor[nodeup.Config]()},
		{"nodeup-config", "KubeletConfig", reflect.TypeFor[kops.KubeletConfigSpec]()},
		{"nodeup-config", "KubeletConfig", reflect.TypeFor[bootstrapv1.KubeletSettings]()},
		{"nodeup-config", "containerdConfig", reflect.TypeFor[kops.ContainerdConfig]()},
		{"nodeup-config", "KubeProxy", reflect.TypeFor[kops.KubeProxyConfig]()},
		{"nodeup-config", "NvidiaGPU", reflect.TypeFor[kops.NvidiaGPUConfig]()},
		{"nodeup-config", "GVisor", reflect.TypeFor[kops.GVisorConfig]()},
	} {
		with := func(set fields) summary.Summary {
			if c.parent != "" {
				set = fields{c.parent: set}
			}
			made := summary.Summary{"boot-config": []byte("{}"), "nodeup-config": []byte("{}")}
			made[c.section] = must(json.Marshal(set))
			return made
		}
		reasons := func(name string, value any) []string {
			return change.Compare(with(fields{"enabled": true}), with(fields{"enabled": true, name: value})).NeedsReplacement
		}
		g.Expect(reasons("brandNew", 1)).To(unclassified)
		for field := range c.of.Fields() {
			if name := jsonName(field); name != "-" {
				g.Expect(reasons(name, sample(field.Type))).NotTo(Or(unclassified, ContainElement(ContainSubstring("damaged"))), "%s.%s", c.of, field.Name)
			}
		}
	}
}

// sample returns a value that is set, of the kind that JSON has for a type.
func sample(of reflect.Type) any {
	switch of.Kind() {
	case reflect.Pointer:
		return sample(of.Elem())
	case reflect.Slice:
		return []any{sample(of.Elem())}
	case reflect.Struct, reflect.Map:
		return fields{}
	case reflect.Bool:
		return true
	case reflect.String:
		return "a"
	}
	return 1
}

func TestEveryFieldOfASpecIsClassified(t *testing.T) {
	for field := range reflect.TypeFor[spec]().Fields() {
		var changed spec
		check(json.Unmarshal(must(json.Marshal(fields{jsonName(field): sample(field.Type)})), &changed))
		inPlace := slices.Contains([]string{"Taints", "Kubelet", "Files", "DockerConfig", "MaxUserDataBytes"}, field.Name)
		NewWithT(t).Expect(change.CompareSpecs(spec{}, changed)).To(And(Not(unclassified), WithTransform(func(reasons []string) bool { return len(reasons) == 0 }, Equal(inPlace))), field.Name)
	}
}

// A hook's fields are compared as a whole, so a new one could only matter by deciding its unit's name or whether it runs.
func TestHooksAndFileAssetsHaveNoNewField(t *testing.T) {
	names := func(of reflect.Type) (all []string) {
		for field := range of.Fields() {
			all = append(all, jsonName(field))
		}
		return all
	}
	g := NewWithT(t)
	g.Expect(names(reflect.TypeFor[kops.HookSpec]())).To(ConsistOf("name", "enabled", "roles", "requires", "before", "execContainer", "manifest", "useRawManifest"))
	g.Expect(names(reflect.TypeFor[kops.FileAssetSpec]())).To(ConsistOf("name", "path", "roles", "content", "isBase64", "mode"))
}

func TestRenderedNodesChangeInPlace(t *testing.T) {
	t.Parallel()
	g, store, server := NewWithT(t), cloud(t, "minimal-1.34"), releases(t)
	check(store.SetFileRepository(server.URL))
	from := source(store)
	from.KubernetesReleaseURL = server.URL
	sum := func(version string, config spec) summary.Summary {
		rendered := render(t, from, version, config)
		return must(summary.Input{Configuration: rendered.Configuration, NodeupConfig: rendered.NodeupConfig, Spec: config}.Summary())
	}
	taints := []bootstrapv1.Taint{{Key: "a", Effect: "NoSchedule"}}
	old := sum("v1.33.4", spec{Taints: taints})
	g.Expect(change.Compare(old, sum("", spec{Kubelet: &bootstrapv1.KubeletSettings{MaxPods: new(int32(7))}}))).To(Equal(change.Change{OldTaints: taints, DroppedTaints: taints}))
	g.Expect(change.Compare(old, sum("", spec{ConfigSource: bootstrapv1.ConfigSourceServed})).NeedsReplacement).To(ConsistOf(ContainSubstring("configSource")))

	check(store.Write(teststore.DockerConfig, []byte(`{"Data":"e30="}`)))
	found := change.Compare(sum("", spec{DockerConfig: bootstrapv1.DockerConfigEmbed}), sum("", spec{DockerConfig: bootstrapv1.DockerConfigOmit}))
	g.Expect(found.Upgrade.RemovePaths).To(ConsistOf("/root/.docker/config.json"))
}
