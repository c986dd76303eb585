package drift

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
)

func TestSetLabels(t *testing.T) {
	g, n := NewWithT(t), &corev1.Node{}
	SetLabels(n, map[string]string{"dropped": "old", "taken-over": "old", "changed": "old", "enforced": "ours", "removed": "ours"})
	n.Labels = map[string]string{"others": "x", "dropped": "old", "taken-over": "theirs", "changed": "old", "enforced": "by-tag"}
	wanted := map[string]string{"changed": "new", "added": "", "enforced": "ours", "removed": "ours"}
	SetLabels(n, wanted)
	g.Expect(n.Labels).To(Equal(map[string]string{"others": "x", "taken-over": "theirs", "changed": "new", "added": "", "enforced": "by-tag"}))
	g.Expect(RecordedLabels(n.Annotations)).To(Equal(wanted))
}
