package packages

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

const (
	// The CRD's limits.
	maxPackages, maxFiles = 64, 32

	mebibyte = 1 << 20
)

// fullBundle has as many packages as the CRD admits, and a KopsPackage for each.
func fullBundle(given values, fill func(name string, v *version)) (offer, []bootstrapv1.KopsPackage) {
	o := offer{}
	var asked []bootstrapv1.KopsPackage
	for i := range maxPackages {
		name, one := fmt.Sprint("p", i), v("1.0.0")
		fill(name, &one)
		o[Name(name)], asked = []version{one}, append(asked, ask(name)...)
		asked[i].Spec.Values = given
	}
	return o, asked
}

func manyFiles() (offer, []bootstrapv1.KopsPackage) {
	return fullBundle(nil, func(name string, v *version) {
		for i := range maxFiles {
			*v = withFile(*v, fmt.Sprintf("/etc/%s/file%d", name, i))
		}
	})
}

// repeating gives each package so many files, each of which has the placeholder so many times.
func repeating(files, times int, placeholder, character string) (offer, []bootstrapv1.KopsPackage) {
	return fullBundle(values{"x": bootstrapv1.PackageText(strings.Repeat(character, 1024))}, func(name string, v *version) {
		v.Values = []bootstrapv1.PackageValue{{Name: "x", Pattern: ".*"}}
		for i := range files {
			v.Files = append(v.Files, bootstrapv1.PackageFile{Path: bootstrapv1.PackagePath(fmt.Sprintf("/%s/%d", name, i)), Template: strings.Repeat(placeholder, times)})
		}
	})
}

// largestPattern is nearly as large as one may be.
const largestPattern = "(?:a?a?a?a?){900}"

func withPattern(pattern string) (offer, []bootstrapv1.KopsPackage) {
	return fullBundle(values{"x": "aaaaaaaa"}, func(_ string, v *version) {
		v.Values = []bootstrapv1.PackageValue{{Name: "x", Pattern: pattern}}
	})
}

// memoryOf returns how many bytes work allocates, and how many of them its result keeps alive.
func memoryOf(work func() any) (allocated, retained int) {
	var before, after runtime.MemStats
	read := func(stats *runtime.MemStats) {
		runtime.GC()
		runtime.GC() // A sync.Pool lasts for two.
		runtime.ReadMemStats(stats)
	}
	read(&before)
	result := work()
	read(&after)
	runtime.KeepAlive(result)
	runtime.KeepAlive(work)
	return int(after.TotalAlloc - before.TotalAlloc), int(after.HeapAlloc) - int(before.HeapAlloc)
}

func TestWhatIsTooLargeIsNeverProduced(t *testing.T) {
	g := NewWithT(t)
	o, asked := repeating(maxFiles, 16, "{{values.x|json}}", "<")
	var c *Catalog
	allocated, _ := memoryOf(func() any {
		c = o.to(asked)
		return c.Resolve(bare())
	})
	g.Expect(allocated).To(BeNumerically("<", 10*mebibyte), "the files would come to 192 MiB")
	g.Expect(report(c, "p0", bare())).To(isBlocked(bootstrapv1.PackageInvalidReason,
		"4100 KiB once encoded, and a node can be sent at most 768 KiB; its largest file, /p0/0, has 97 KiB: shorten spec.values, or move text"))
}

func TestACatalogKeepsNoFileContents(t *testing.T) {
	g := NewWithT(t)
	o, asked := repeating(1, 570, "{{values.x}}", "x")
	var p *Plan
	allocated, retained := memoryOf(func() any {
		c := o.to(asked)
		p = c.Resolve(bare())
		return c
	})
	g.Expect(retained).To(BeNumerically("<", mebibyte/4), "the files come to 36 MiB")
	g.Expect(allocated/maxPackages).To(BeNumerically("<", 6*mebibyte), "packages are rendered one at a time")
	g.Expect(p.Body().Install).To(ConsistOf(HaveField("Files", ConsistOf(HaveField("Content", HaveLen(570<<10))))))
}

func TestAPatternTakesLittleMemory(t *testing.T) {
	g := NewWithT(t)
	o, asked := withPattern(largestPattern)
	var p *Plan
	allocated, _ := memoryOf(func() any {
		p = o.to(asked[:1]).Resolve(bare())
		return nil
	})
	g.Expect(allocated).To(BeNumerically("<", 8*mebibyte))
	g.Expect(p.Summary()).To(Equal("+p0@1.0.0"))

	allocated, _ = memoryOf(func() any {
		g.Expect(matchWhole("(?:"+strings.Repeat("a?", 122)+"){1000}", "a")).Error().To(MatchError(ContainSubstring("at most 10000 are allowed")))
		return nil
	})
	g.Expect(allocated).To(BeNumerically("<", mebibyte))
}

func TestManyRequestsEncodeTheirPackageOnce(t *testing.T) {
	one := v("1.0.0")
	for i := range 16 {
		one.Files = append(one.Files, bootstrapv1.PackageFile{Path: bootstrapv1.PackagePath(fmt.Sprint("/", i)), Content: strings.Repeat("x", 64<<10)})
	}
	asked := ask(slices.Repeat([]string{"a"}, 50)...)
	allocated, _ := memoryOf(func() any { return offer{"a": {one}}.to(asked) })
	NewWithT(t).Expect(allocated).To(BeNumerically("<", 10*mebibyte))
}

func TestNodesThatAllDifferDoNotGrowACatalog(t *testing.T) {
	o, asked := fullBundle(nil, func(name string, v *version) { *v = withFile(*v, "/"+name) })
	installed := encode(after(o.to(asked), bare()).Record)
	for name, vary := range map[string]func(n *Node, i int){
		"architectures": func(n *Node, i int) { n.Architecture = fmt.Sprint(i) },
		"messages":      func(n *Node, i int) { n.Unsupported = fmt.Sprintf("%1000d", i) },
		"records": func(n *Node, i int) {
			NewWithT(t).Expect(json.Unmarshal(installed, &n.Record)).To(Succeed())
			n.Record.Installed[0].Digest = fmt.Sprint(i)
		},
	} {
		_, retained := memoryOf(func() any {
			c := o.to(asked)
			for i := range 1000 {
				n := bare()
				vary(&n, i)
				c.Resolve(n)
			}
			return c
		})
		NewWithT(t).Expect(retained).To(BeNumerically("<", 4*mebibyte), name)
	}
}

func BenchmarkResolveAlikeNodes(b *testing.B) {
	o, asked := manyFiles()
	c := o.to(asked)
	for name, n := range map[string]Node{"bare": bare(), "installed": after(c, bare())} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.Resolve(n)
			}
		})
	}
}

func BenchmarkResolveUnlikeNodes(b *testing.B) {
	o, asked := manyFiles()
	c, n := o.to(asked), bare()
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		n.KubeletVersion = fmt.Sprint("v1.34.", i)
		c.Resolve(n)
	}
}

func BenchmarkReportThousandMachines(b *testing.B) {
	o, asked := manyFiles()
	c := o.to(asked)
	n, machines := after(c, bare()), make([]Progress, 1000)
	for i := range machines {
		machines[i] = Progress{Machine: fmt.Sprint("m", i), Plan: c.Resolve(n)}
	}
	b.ReportAllocs()
	for b.Loop() {
		c.Requests[0].Report(machines)
	}
}

func BenchmarkFirstResolve(b *testing.B) {
	run := func(name string, o offer, asked []bootstrapv1.KopsPackage) {
		b.Run(name, func(b *testing.B) {
			first := func() any {
				c := o.to(asked)
				c.Resolve(bare())
				return c
			}
			b.ReportAllocs()
			for b.Loop() {
				first()
			}
			_, retained := memoryOf(first)
			b.ReportMetric(float64(retained), "retained-B")
		})
	}
	o, asked := repeating(1, 570, "{{values.x}}", "x")
	run("largest that fit", o, asked)
	o, asked = repeating(1, 440, "{{values.x|json}}", "<")
	run("too large", o, asked)
	o, asked = withPattern(largestPattern)
	run("largest pattern", o, asked[:1])
}

func BenchmarkLargestBody(b *testing.B) {
	o, asked := repeating(1, 570, "{{values.x}}", "x")
	p := o.to(asked).Resolve(bare())
	b.ReportAllocs()
	for b.Loop() {
		p.Body()
	}
}
