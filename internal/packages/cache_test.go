package packages

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func TestNodesThatAreAlikeShareAPlan(t *testing.T) {
	g := NewWithT(t)
	o, asked := manyFiles()
	asked[0].Spec.Selector.MatchLabels = map[string]string{"pool": "a"}
	c := o.to(asked)
	one, other := bare(), bare()
	one.Labels, other.Labels = map[string]string{"pool": "a", "name": "one"}, map[string]string{"pool": "a", "name": "other"}
	g.Expect(c.Resolve(one)).To(And(BeIdenticalTo(c.Resolve(other)), HaveField("Changes", HaveLen(maxPackages))))
	one, other = after(c, one), after(c, other)
	g.Expect(c.Resolve(one)).To(BeIdenticalTo(c.Resolve(other)))
	// Under the race detector a sync.Pool drops some of its buffers.
	g.Expect(testing.AllocsPerRun(1000, func() { c.Resolve(other) })).To(BeNumerically("<", 10))
}

// eachString calls visit with every string that the value holds in a field or a slice.
func eachString(value reflect.Value, path string, visit func(path string, text reflect.Value)) {
	switch value.Kind() {
	case reflect.String:
		visit(path, value)
	case reflect.Slice:
		eachString(value.Index(0), path, visit)
	case reflect.Struct:
		for i := range value.NumField() {
			eachString(value.Field(i), path+"."+value.Type().Field(i).Name, visit)
		}
	}
}

func TestNodesThatDifferShareNoPlan(t *testing.T) {
	g := NewWithT(t)
	asked := ask("a", "b")
	asked[0].Spec.Selector.MatchLabels = map[string]string{"pool": "a"}
	c := offer{"a": {v("1.0.0")}, "b": {v("1.0.0")}}.to(asked)
	n, seen := bare(), map[*Plan]bool{}
	n.Record = bootstrapv1.PackageRecord{
		Installed: []bootstrapv1.InstalledPackage{{Requires: make([]bootstrapv1.PackageRequirement, 1)}}, Failures: make([]bootstrapv1.PackageFailure, 1),
	}
	isNew := func(what string) {
		p := c.Resolve(n)
		g.Expect(seen[p]).To(BeFalse(), what)
		seen[p] = true
	}
	isNew("the first")
	eachString(reflect.ValueOf(&n).Elem(), "Node", func(path string, text reflect.Value) {
		text.SetString(text.String() + "x")
		isNew(path)
	})
	n.Joined = false
	isNew("not joined")
	n.Labels = map[string]string{"pool": "a"}
	isNew("selected")
	for _, n.Halts = range []map[Name]string{{"a": "one"}, {"a": "two"}, {"b": "two"}} {
		isNew(fmt.Sprint(n.Halts))
	}
}

func TestAPlanSharesNothingWithItsCaller(t *testing.T) {
	g := NewWithT(t)
	o, asked := everyField()
	c := o.to(asked)
	want := encode(c.Resolve(bare()).Body())
	full := c.Resolve(bare()).Body().Install[1]
	full.Files[0].Content[0], full.Artifacts[0].URLs[0] = 0, ""
	g.Expect(encode(c.Resolve(bare()).Body())).To(Equal(want))

	n := after(offer{"a": {v("1.0.0", "b")}, "b": {v("1.0.0")}}.to(ask("a", "b")), bare())
	removal := NewCatalog("", nil, ask("-a")).Resolve(n)
	n.Record.Installed[0].Disruption, n.Record.Installed[0].Requires[0].Name = bootstrapv1.DisruptionReboot, "other"
	g.Expect(removal.Disruption()).To(Equal(bootstrapv1.DisruptionDrain))
	g.Expect(removal.Changes[0].Requires).To(ConsistOf(HaveField("Name", Name("b"))))
}

func TestACatalogServesManyCallersAndChangesNoInput(t *testing.T) {
	g := NewWithT(t)
	o, asked := everyField()
	before, err := json.Marshal([]any{o, asked})
	g.Expect(err).NotTo(HaveOccurred())
	const kinds, callers = 3000, 8 // More plans than the cache holds.
	answer := func(c *Catalog, kind int) string {
		n := bare()
		n.Architecture, n.KubeletVersion = []string{"amd64", "arm64", "s390x"}[kind%3], fmt.Sprintf("v1.%d.%d", 25+kind%10, kind)
		p := c.Resolve(n)
		return digest(encode([]any{p.Changes, p.Body(), c.Requests[2].Report([]Progress{{Plan: p}})}))
	}
	alone, shared, want := o.to(asked), o.to(asked), make([]string, kinds)
	for kind := range kinds {
		want[kind] = answer(alone, kind)
	}
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for i := range kinds {
				if kind := (i + caller/2*700) % kinds; answer(shared, kind) != want[kind] {
					t.Errorf("node %d got another answer than it does alone", kind)
					return
				}
			}
		})
	}
	group.Wait()
	g.Expect(len(shared.plans.plans)).To(BeNumerically("<", kinds))
	g.Expect(json.Marshal([]any{o, asked})).To(Equal(before))
}

func TestAPlanOfAnotherCatalogIsReportedSafely(t *testing.T) {
	g, o := NewWithT(t), offer{"a": {v("1.0.0")}, "b": {v("1.0.0")}}
	n, deleted := after(o.to(ask("a", "b")), bare()), o.to(ask("-b")).Requests[0]
	for _, p := range []*Plan{nil, o.to(ask("a")).Resolve(n)} {
		g.Expect(deleted.Report([]Progress{{Machine: "m", Plan: p}}).Gone).To(BeFalse())
	}
	g.Expect(o.to(ask("b")).Requests[0].Report([]Progress{{Plan: o.to(ask("a", "b")).Resolve(n)}}).Status.DoneNodes).To(BeEquivalentTo(1))
}
