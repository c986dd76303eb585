package bootstrap_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

func TestEveryCloudHasItsUserDataLimit(t *testing.T) {
	for provider, limit := range map[string]int{
		"aws": 16_384, "linode": 16_384, "hetzner": 32_768, "openstack": 49_149, "azure": 65_535, "digitalocean": 65_536, "scaleway": 127_998, "gce": 262_144,
	} {
		t.Run(provider, func(t *testing.T) {
			g := NewWithT(t)
			store := storeOn(t, provider)
			withFile := func(size int) spec { return spec{Files: []bootstrapv1.File{{Path: "/a", Content: noise(size)}}} }
			g.Expect(len(render(t, source(store), "", withFile(limit/3)).UserData)).To(BeNumerically("<=", limit))
			g.Expect(failure(t, source(store), "", withFile(limit))).To(beProblem(bootstrapv1.UserDataTooLargeReason, fmt.Sprintf("%s allows %d:", provider, limit)))
		})
	}
}
