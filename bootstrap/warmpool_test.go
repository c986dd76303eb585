package bootstrap_test

import (
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

func TestAPinnedNodeCompletesNoLifecycleHook(t *testing.T) {
	g := NewWithT(t)
	warmPool := teststore.Case(filepath.Join(filepath.Dir(string(must(teststore.Cases(""))[0])), "minimal-warmpool"))
	from := source(must(warmPool.Lay(t.TempDir())))
	pinned := render(t, from, "", spec{})
	// What the first release gives for this store.
	g.Expect(pinned.Configuration.Digest).To(Equal("f23ea52ac3c0a18f834e4ff92557a6e374759070f44bf900c989f85d7b72b2eb"))
	g.Expect(string(pinned.UserData)).To(And(ContainSubstring("warmPoolImages"), Not(ContainSubstring(lifecycleHook))))
	g.Expect(parse(pinned.NodeupConfig)).NotTo(HaveKey(lifecycleHook))
	g.Expect(pinned.Configuration.Files).To(ConsistOf(HaveField("Content", pinned.NodeupConfig)))
	g.Expect(parse(render(t, from, "", served).NodeupConfig)).To(HaveKeyWithValue(lifecycleHook, true))
}
