package version

import (
	"runtime/debug"
	"testing"

	. "github.com/onsi/gomega"
)

func TestABuildWithoutALinkedVersionHasItsModules(t *testing.T) {
	g := NewWithT(t)
	of := func(path, version string) string {
		return ofModule(&debug.BuildInfo{Main: debug.Module{Path: path, Version: version}}, true)
	}
	own, _ := debug.ReadBuildInfo()
	g.Expect(of(own.Main.Path, "v0.2.0")).To(Equal("v0.2.0"))
	g.Expect(of(own.Main.Path, "(devel)")).To(Equal("dev"))
	g.Expect(of(own.Main.Path, "")).To(Equal("dev"))
	g.Expect(of("example.com/another-manager", "v3.0.0")).To(Equal("dev"))
	g.Expect(ofModule(nil, false)).To(Equal("dev"))
}
