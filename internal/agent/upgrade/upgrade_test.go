package upgrade

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
)

func TestCacheNamesAreNodeups(t *testing.T) {
	NewWithT(t).Expect(cacheNames(node.Artifact{SHA256: "ab", URLs: []string{"https://a.test/v1/cni-plugins-v1.6.2.tgz", "https://b.test/other"}})).
		To(Equal([]string{"/var/cache/nodeup/sha256:ab_cni-plugins-v1_6_2_tgz", "/var/cache/nodeup/ab_cni-plugins-v1_6_2_tgz"}))
}

func TestEnvironmentFiles(t *testing.T) {
	g := NewWithT(t)
	g.Expect(string(environmentFile([]node.Variable{{Name: "A", Value: `"$b\ `}}))).To(Equal(`A="\"\$b\\ "` + "\n"))
	proxy := func(value string) []node.Variable { return []node.Variable{{Name: "http_proxy", Value: value}} }
	g.Expect(replaceVariables("http_proxy=a\nPATH=/bin", proxy("a"), proxy("a"))).To(Equal("http_proxy=a\nPATH=/bin"))
	g.Expect(replaceVariables("http_proxy=a\nPATH=/bin", proxy("a"), proxy("b"))).To(Equal("PATH=/bin\nhttp_proxy=b\n"))
	g.Expect(replaceVariables("http_proxy=theirs\n", nil, nil)).To(Equal("http_proxy=theirs\n"))
}
