package kopsconfig

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestRelabel(t *testing.T) {
	has := map[string]string{"others": "x", "dropped": "old", "taken-over": "theirs", "changed": "old", "enforced": "by-tag"}
	recorded := map[string]string{"dropped": "old", "taken-over": "old", "changed": "old", "enforced": "ours", "removed": "ours"}
	wanted := map[string]string{"changed": "new", "added": "", "enforced": "ours", "removed": "ours"}
	NewWithT(t).Expect(relabel(has, recorded, wanted)).To(Equal(
		map[string]string{"others": "x", "taken-over": "theirs", "changed": "new", "added": "", "enforced": "by-tag"}))
}
