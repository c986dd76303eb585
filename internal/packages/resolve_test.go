package packages

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

type (
	version = bootstrapv1.PackageVersion
	offer   map[Name][]version
)

// v takes requirements as "name" or "name>=version".
func v(number string, requires ...string) version {
	result := version{Version: bootstrapv1.SemanticVersion(number)}
	for _, text := range requires {
		name, lowest, _ := strings.Cut(text, ">=")
		result.Requires = append(result.Requires, bootstrapv1.PackageRequirement{Name: Name(name), MinVersion: bootstrapv1.SemanticVersion(lowest)})
	}
	return result
}

func withFile(base version, path string) version {
	base.Files = append(base.Files, bootstrapv1.PackageFile{Path: bootstrapv1.PackagePath(path)})
	return base
}

// ask takes "name" or "name@version", after a "-" if the KopsPackage is being deleted.
func ask(texts ...string) (asked []bootstrapv1.KopsPackage) {
	for _, text := range texts {
		rest, deleting := strings.CutPrefix(text, "-")
		name, number, _ := strings.Cut(rest, "@")
		p := bootstrapv1.KopsPackage{ObjectMeta: metav1.ObjectMeta{Name: rest}, Spec: bootstrapv1.KopsPackageSpec{PackageName: Name(name), Version: number}}
		if deleting {
			p.DeletionTimestamp = new(metav1.Now())
		}
		asked = append(asked, p)
	}
	return asked
}

func (o offer) to(asked []bootstrapv1.KopsPackage) *Catalog {
	bundle := &bootstrapv1.KopsPackageBundle{}
	for name, versions := range o {
		bundle.Spec.Packages = append(bundle.Spec.Packages, bootstrapv1.BundlePackage{Name: name, Versions: versions})
	}
	return NewCatalog("b", bundle, asked)
}

func bare() Node { return Node{Joined: true, Architecture: "amd64", KubeletVersion: "v1.34.3"} }

// after returns the node once it has had its run.
func after(c *Catalog, n Node) Node {
	n.Record.Installed = Apply(n.Record.Installed, c.Resolve(n).Changes)
	return n
}

func report(c *Catalog, request string, nodes ...Node) Report {
	var progress []Progress
	for i, n := range nodes {
		progress = append(progress, Progress{Machine: fmt.Sprint("m", i), Plan: c.Resolve(n), Activity: "waiting"})
	}
	return c.Requests[slices.IndexFunc(c.Requests, func(r *Request) bool { return r.Name == request })].Report(progress)
}

func isBlocked(reason, detail string) types.GomegaMatcher {
	return And(HaveField("Status.State", bootstrapv1.PackageBlocked), HaveField("Reason", reason), HaveField("Status.Detail", ContainSubstring(detail)))
}

func TestStatusHidesNothingBehindInstalled(t *testing.T) {
	g := NewWithT(t)
	newer := offer{"a": {v("1.10.0")}}.to(ask("a"))
	n := after(newer, bare())
	g.Expect(report(offer{"a": {v("1.9.0")}}.to(ask("a")), "a", n).Status).
		To(And(HaveField("State", bootstrapv1.PackageInstalled), HaveField("Detail", ContainSubstring("keeps 1.10.0"))))
	g.Expect(newer.Requests[0].Report([]Progress{{Machine: "m", Plan: newer.Resolve(n), Broken: true, Activity: "broken"}}).Status).
		To(And(HaveField("DoneNodes", BeZero()), HaveField("Detail", "Machine m: broken")))
}

func TestLatest(t *testing.T) {
	g := NewWithT(t)
	tooNew, tooOld, arm, fits := v("3.0.0"), v("2.5.0"), v("2.0.0"), v("1.10.0")
	tooNew.Kubernetes.Min, tooOld.Kubernetes.Max, fits.Kubernetes = "1.35", "1.9", bootstrapv1.KubernetesRange{Min: "1.34", Max: "1.34"}
	arm.Artifacts = []bootstrapv1.PackageArtifact{{Architecture: "arm64", Path: "/a"}}
	versions := []version{v("1.9.0"), v("1.2.0"), v("4.0.0-rc.1"), tooNew, tooOld, arm, fits}
	random := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		random.Shuffle(len(versions), func(i, j int) { versions[i], versions[j] = versions[j], versions[i] })
		for _, text := range []string{"a", "a@latest"} {
			g.Expect(offer{"a": versions}.to(ask(text)).Resolve(bare()).Summary()).To(Equal("+a@1.10.0"))
		}
	}

	c, other := offer{"a": versions}.to(ask("a")), bare()
	other.Architecture = "arm64"
	g.Expect(report(c, "a", after(c, bare())).Status).To(Equal(bootstrapv1.KopsPackageStatus{
		State: bootstrapv1.PackageInstalled, TargetVersion: "1.10.0 (latest)", CurrentVersion: "1.10.0", SelectedNodes: 1, DoneNodes: 1,
	}))
	g.Expect(report(c, "a", after(c, bare()), other, Node{}).Status).To(Equal(bootstrapv1.KopsPackageStatus{
		State: bootstrapv1.PackageProgressing, TargetVersion: "1.10.0, 2.0.0 (latest)", CurrentVersion: "1.10.0", SelectedNodes: 3, DoneNodes: 1,
		Detail: "Machine m1: waiting (and 1 more)",
	}))
	g.Expect(offer{"a": versions}.to(ask("a@4.0.0-rc.1")).Resolve(bare()).Summary()).To(Equal("+a@4.0.0-rc.1"))
}

func TestOnlyANumberDowngrades(t *testing.T) {
	g := NewWithT(t)
	n, older := after(offer{"a": {v("1.10.0")}}.to(ask("a")), bare()), offer{"a": {v("1.9.0")}}
	g.Expect(older.to(ask("a")).Resolve(n).Changes).To(BeEmpty())
	g.Expect(report(older.to(ask("a")), "a", n).Status).To(And(HaveField("State", bootstrapv1.PackageInstalled), HaveField("CurrentVersion", "1.10.0")))
	g.Expect(older.to(ask("a@1.9.0")).Resolve(n).Summary()).To(Equal("+a@1.9.0"))
}

func TestCausesAreNamed(t *testing.T) {
	late := v("1.0.0")
	late.Kubernetes.Min = "1.35"
	badSelector := ask("a")
	badSelector[0].Spec.Selector.MatchExpressions = []metav1.LabelSelectorRequirement{{Key: "k", Operator: "Near"}}
	for detail, c := range map[string]struct {
		catalog *Catalog
		reason  string
	}{
		"set spec.packageBundleName":         {NewCatalog("", nil, ask("a")), bootstrapv1.PackageNoActiveBundleReason},
		"KopsPackageBundle b, does not":      {NewCatalog("b", nil, ask("a")), bootstrapv1.PackageNoActiveBundleReason},
		"bundle b has no package a":          {offer{"b": {v("1.0.0")}}.to(ask("a")), bootstrapv1.PackageNotInBundleReason},
		"ask for one of 1.1.0, 1.0.0":        {offer{"a": {v("1.0.0"), v("1.1.0")}}.to(ask("a@2.0.0")), bootstrapv1.PackageVersionNotInBundleReason},
		"does not suit Kubernetes":           {offer{"a": {late}}.to(ask("a@1.0.0")), bootstrapv1.PackageVersionUnsuitableReason},
		"no stable a":                        {offer{"a": {v("1.0.0-rc.1")}}.to(ask("a")), bootstrapv1.PackageVersionUnsuitableReason},
		"needs b: add a KopsPackage":         {offer{"a": {v("1.0.0", "b")}, "b": {v("1.0.0")}}.to(ask("a")), bootstrapv1.PackageDependencyMissingReason},
		"needs b: see KopsPackage b":         {offer{"a": {v("1.0.0", "b")}, "b": {v("1.0.0", "c")}}.to(ask("a", "b")), bootstrapv1.PackageDependencyMissingReason},
		"(a needs b needs c needs a)":        {offer{"a": {v("1.0.0", "b")}, "b": {v("1.0.0", "c")}, "c": {v("1.0.0", "a")}}.to(ask("a", "b", "c")), bootstrapv1.PackageDependencyCycleReason},
		"(a needs a)":                        {offer{"a": {v("1.0.0", "a")}}.to(ask("a")), bootstrapv1.PackageDependencyCycleReason},
		"packages a and b both claim /etc/x": {offer{"a": {withFile(v("1.0.0"), "/etc/x")}, "b": {withFile(v("1.0.0"), "/etc/x/y")}}.to(ask("a", "b")), bootstrapv1.PackagePathConflictReason},
		"claims /x twice":                    {offer{"a": {withFile(withFile(v("1.0.0"), "/x"), "/x")}}.to(ask("a")), bootstrapv1.PackageInvalidReason},
		"ask for a differently":              {offer{"a": {v("1.0.0")}}.to(ask("a", "a@1.0.0")), bootstrapv1.PackageRequestsConflictReason},
		"spec.selector":                      {offer{"a": {v("1.0.0")}}.to(badSelector), bootstrapv1.PackageSelectorInvalidReason},
	} {
		t.Run(detail, func(t *testing.T) {
			g, name := NewWithT(t), c.catalog.Requests[0].Name
			g.Expect(report(c.catalog, name, bare())).To(isBlocked(c.reason, detail))
			g.Expect(c.catalog.Resolve(bare()).Changes).To(BeEmpty())

			holder := after(offer{"a": {v("0.1.0")}}.to(ask("a")), bare())
			g.Expect(after(c.catalog, holder).Record).To(Equal(holder.Record), "what is installed stays")
			g.Expect(report(c.catalog, name, holder)).To(And(isBlocked(c.reason, detail), HaveField("Status.DoneNodes", BeZero())))
		})
	}
}

func TestANewcomerDoesNotUnseatAPath(t *testing.T) {
	g := NewWithT(t)
	o := offer{"a": {withFile(v("1.0.0"), "/x")}, "b": {withFile(v("1.0.0"), "/x")}, "c": {withFile(v("1.0.0"), "/xy")}}
	n, c := after(o.to(ask("b")), bare()), o.to(ask("a", "b", "c"))
	g.Expect(c.Resolve(n).Summary()).To(Equal("+c@1.0.0"))
	g.Expect(report(c, "b", n).Status.State).To(Equal(bootstrapv1.PackageInstalled))
	g.Expect(o.to(ask("a", "-b")).Resolve(n).Summary()).To(Equal("-b +a@1.0.0"))
}

func TestDependencies(t *testing.T) {
	g := NewWithT(t)
	o := offer{"a": {v("1.0.0", "c>=2.0.0")}, "b": {v("1.0.0")}, "c": {v("1.0.0", "b"), v("2.0.0", "b")}}
	g.Expect(o.to(ask("a", "b", "c")).Resolve(bare()).Summary()).To(Equal("+b@1.0.0 +c@2.0.0 +a@1.0.0"))
	g.Expect(report(o.to(ask("a", "b", "c@1.0.0")), "a", bare())).To(isBlocked(bootstrapv1.PackageDependencyMissingReason, "c 2.0.0 or later"))

	n := after(o.to(ask("a", "b", "c")), bare())
	g.Expect(NewCatalog("", nil, ask("-a", "-b", "-c")).Resolve(n).Summary()).To(Equal("-a -c -b"), "removal needs no bundle")
	g.Expect(NewCatalog("", nil, ask("other")).Resolve(n).Changes).To(BeEmpty(), "what nothing names is left alone")
	for _, c := range []*Catalog{o.to(ask("a", "-b", "-c")), NewCatalog("", nil, ask("-b", "-c"))} {
		g.Expect(c.Resolve(n).Changes).To(BeEmpty())
		g.Expect(report(c, "b", n)).To(And(isBlocked(bootstrapv1.PackageStillNeededReason, "b 1.0.0 stays because c 2.0.0 needs b"), HaveField("Gone", false)))
	}
	g.Expect(report(o.to(ask("a", "b", "c@1.0.0")), "c@1.0.0", n)).To(isBlocked(bootstrapv1.PackageStillNeededReason, "a 1.0.0 needs c 2.0.0 or later"))
}

// TestNoPlanLeavesAPackageWithoutItsNeeds takes a node through random bundles and requests.
func TestNoPlanLeavesAPackageWithoutItsNeeds(t *testing.T) {
	g, random, names := NewWithT(t), rand.New(rand.NewPCG(6, 6)), []string{"a", "b", "c", "d", "e"}
	n, runs := bare(), 0
	for range 3000 {
		o := offer{}
		var texts []string
		for _, name := range names {
			number := fmt.Sprintf("%d.0.0", 1+random.IntN(3))
			var requires []string
			for range random.IntN(5) / 2 {
				requires = append(requires, fmt.Sprintf("%s>=%d.0.0", names[random.IntN(len(names))], 1+random.IntN(2)))
			}
			o[Name(name)] = []version{withFile(v(number, requires...), "/"+name+fmt.Sprint(requires))}
			texts = append(texts, []string{name, name + "@" + number, "-" + name, name + "@9.0.0"}[random.IntN(4)])
		}
		c := o.to(ask(texts...))
		if c.Resolve(n).Pending() {
			runs++
		}
		n = after(c, n)
		for _, p := range n.Record.Installed {
			for _, required := range p.Requires {
				g.Expect(n.Record.Installed).To(ContainElement(Satisfy(func(have bootstrapv1.InstalledPackage) bool {
					return have.Name == required.Name && satisfies(&have, required)
				})), "%s needs %v after %v", p.Name, required, texts)
			}
		}
	}
	g.Expect(runs).To(BeNumerically(">", 1000))
}

func TestDisruption(t *testing.T) {
	g := NewWithT(t)
	quiet, driver := v("2.0.0"), v("1.0.0")
	quiet.Disruption, driver.Disruption = bootstrapv1.DisruptionNone, bootstrapv1.DisruptionReboot
	o := offer{"a": {v("1.0.0"), quiet}, "driver": {driver}, "tool": {v("1.0.0", "driver")}}
	g.Expect(o.to(ask("a")).Resolve(bare()).Disruption()).To(Equal(bootstrapv1.DisruptionNone))
	g.Expect(o.to(ask("a")).Resolve(after(o.to(ask("a@1.0.0")), bare())).Disruption()).To(Equal(bootstrapv1.DisruptionDrain), "the version that goes counts too")
	g.Expect(o.to(ask("a", "driver", "tool")).Resolve(bare()).Body()).To(And(HaveField("Reboot", true),
		HaveField("Install", HaveExactElements(HaveField("AfterReboot", false), HaveField("AfterReboot", true), HaveField("AfterReboot", true)))))
}

func TestRevision(t *testing.T) {
	g, o := NewWithT(t), offer{"a": {v("1.0.0")}}
	revision := o.to(ask("a")).Revision("a")
	moved, retried := ask("a"), ask("a")
	moved[0].UID, moved[0].Generation = "another", 7
	retried[0].Annotations = map[string]string{node.RetryAnnotation: "1"}
	g.Expect(o.to(moved).Revision("a")).To(Equal(revision))
	g.Expect(offer{"a": {v("1.0.0")}, "b": {v("1.0.0")}}.to(ask("a", "b")).Revision("a")).To(Equal(revision))
	g.Expect(revision).NotTo(BeElementOf(o.to(retried).Revision("a"), o.to(ask("-a")).Revision("a"), offer{"a": {v("1.0.1")}}.to(ask("a")).Revision("a")))
}

func TestNewer(t *testing.T) {
	g := NewWithT(t)
	bundle := func(name, series string, number bootstrapv1.SemanticVersion) bootstrapv1.KopsPackageBundle {
		return bootstrapv1.KopsPackageBundle{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: bootstrapv1.KopsPackageBundleSpec{Series: series, Version: number}}
	}
	all := []bootstrapv1.KopsPackageBundle{
		bundle("z", "", "1.9.0"), bundle("m", "", "1.10.0"), bundle("copy", "", "1.10.0"), bundle("rc", "", "2.0.0-rc.1"), bundle("gpu", "gpu", "9.0.0"),
	}
	g.Expect(Newer(&all[0], all)).To(HaveField("Name", "copy"))
	for i := 1; i < len(all); i++ {
		g.Expect(Newer(&all[i], all)).To(BeNil(), all[i].Name)
	}
}

func BenchmarkResolveTenThousandNodes(b *testing.B) {
	o := offer{"a": {v("1.0.0", "b")}, "b": {withFile(v("1.0.0"), "/b")}, "c": {v("1.0.0"), v("1.1.0")}}
	n := after(o.to(ask("a", "b", "c")), bare())
	for b.Loop() {
		c := o.to(ask("a", "b", "c"))
		for range 10000 {
			c.Resolve(n)
		}
	}
}
