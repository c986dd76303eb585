package protocol

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
)

// The figures are worked out from the limits of the first release's agent, which must stay covered.
func TestPackagesTimeLimit(t *testing.T) {
	const (
		eachRun     = (120 + 30 + 90) * time.Second
		eachPackage = 3 * 90 * time.Second
	)
	g := NewWithT(t)
	slow := node.Package{Name: "slow", Install: node.Script{Timeout: time.Hour}, Health: node.Script{Timeout: 2 * time.Hour}, Uninstall: node.Script{Timeout: 4 * time.Hour}}
	g.Expect(PackagesTimeLimit(nil)).To(BeZero())
	g.Expect(PackagesTimeLimit(&node.Packages{})).To(Equal(eachRun))
	g.Expect(PackagesTimeLimit(&node.Packages{Remove: []string{"a", "b"}})).To(Equal(eachRun + 2*eachPackage))
	g.Expect(PackagesTimeLimit(&node.Packages{Install: []node.Package{slow}, Reboot: true})).To(Equal(eachRun + eachPackage + 7*time.Hour))

	old := Timeouts{Install: 10 * time.Hour, Health: 20 * time.Hour, Uninstall: 100 * time.Hour}
	installed := map[string]Timeouts{"slow": old, "untouched": old}
	g.Expect(DefaultTimeLimits().Packages(&node.Packages{Install: []node.Package{slow}}, installed)).To(Equal(eachRun + eachPackage + (7+2*30)*time.Hour))
	g.Expect(DefaultTimeLimits().Packages(&node.Packages{Remove: []string{"slow"}}, installed)).To(Equal(eachRun + eachPackage + (100+2*30)*time.Hour))
}
