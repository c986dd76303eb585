package generate_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

const groupLabel = "kops.k8s.io/instancegroup"

func (m manifests) names() (names []string) {
	for _, object := range m.objects {
		names = append(names, object.Kind+" "+object.Name)
	}
	return names
}

// A machine template with another name would replace every Machine at the next update.
func TestReleasedNamesAndVariablesStay(t *testing.T) {
	g := NewWithT(t)
	content, err := os.ReadFile("testdata/released-names.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	released := decode[map[string]struct {
		Set     map[string]string
		Objects []string
	}](g, string(content))
	cases, err := teststore.Cases("")
	g.Expect(released, err).NotTo(BeEmpty())
	for name, want := range released {
		store := lay(t, cases[slices.IndexFunc(cases, func(c teststore.Case) bool { return c.Name() == name })])
		result, err := generate.Generate(t.Context(), read(t, store), generate.Options{Values: want.Set})
		g.Expect(err).NotTo(HaveOccurred(), name)
		g.Expect(result.Unset).To(BeEmpty(), name)
		got := slices.DeleteFunc(parse(g, result).names(), func(id string) bool { return strings.HasPrefix(id, "MachineHealthCheck ") })
		g.Expect(got).To(Equal(want.Objects), name)
	}
}

func TestGroupsWithLikeNamesGetTheirOwn(t *testing.T) {
	f := newFixture(t, "minimal-1.34")
	groups := []string{"nodes", "nodes-us-test-1a", "x-y", "x.y"}
	for _, group := range groups[1:] {
		f.copyGroup(group)
	}
	m := f.generate(generate.Options{})
	f.Expect(slices.Compact(slices.Sorted(slices.Values(m.names())))).To(HaveLen(len(m.objects)))
	f.Expect(m.deployments).To(HaveLen(len(groups)))
	for i, group := range groups {
		f.Expect(m.group(m.deployments[i])).To(Equal(group))
		f.Expect(f.generate(generate.Options{Groups: []string{group}}).deployments).To(ConsistOf(HaveField("Name", m.deployments[i].Name)))
	}
	f.Expect(m.deployments[1].Name).To(Equal("minimal-example-com-nodes-us-test-1a"))
	f.refuses(generate.Options{Update: true, Values: plainValues()}, "may be in use under other names")
}

func TestALabelNamesTheGroupWhereTheNameCannot(t *testing.T) {
	f := newFixture(t, "minimal-longclustername")
	long := strings.Repeat("g", 70)
	f.copyGroup(long)
	m := f.generate(generate.Options{Groups: []string{"nodes"}})
	f.Expect(m.deployments[0].Name).NotTo(ContainSubstring("nodes"))
	f.Expect(m.objects[3:]).To(And(HaveLen(4), HaveEach(HaveField("Labels", HaveKeyWithValue(groupLabel, "nodes")))))
	f.Expect(m.deployments[0].Spec.Template.Labels).To(HaveKeyWithValue(groupLabel, "nodes"))
	f.Expect(m.deployments[0].Spec.Selector.MatchLabels).NotTo(HaveKey(groupLabel), "a selector cannot change")

	label := f.generate(generate.Options{Groups: []string{long}}).deployments[0].Labels[groupLabel]
	f.Expect(label).To(HavePrefix("ggg"))
	f.Expect(validation.IsValidLabelValue(label)).To(BeEmpty())
}
