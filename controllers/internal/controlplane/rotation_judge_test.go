package controlplane

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
)

func TestJudgeRotation(t *testing.T) {
	old, both, next := []string{"1"}, []string{"1", "2"}, []string{"2"}
	worker := func(issuer string, trusted []string) []rotationWorker {
		return []rotationWorker{{Name: "w", Authorities: node.Authorities{Issuer: issuer, Trusted: trusted}}}
	}
	cluster := func(trusted []string, primary string, appliedTrust []string, applied, serving string, workers []rotationWorker) rotation {
		return rotation{Trusted: trusted, Primary: primary, AppliedTrust: appliedTrust, Applied: applied, Serving: serving, Workers: workers}
	}
	withOldPods := func(c rotation) rotation { c.Workers[0].OldPods = true; return c }
	publishing := func(published []string, c rotation) rotation { c.Published = published; return c }
	for name, c := range map[string]struct {
		cluster      rotation
		safe         bool
		reason, says string
	}{
		"at rest":                  {cluster(old, "1", old, "1", "1", worker("1", old)), true, "Steady", "no rotation"},
		"at rest, node unknown":    {cluster(old, "1", old, "1", "", worker("", nil)), true, "Steady", "no rotation"},
		"staged, not applied":      {cluster(both, "1", old, "1", "1", nil), false, "Staged", "kops update cluster"},
		"staged, node behind":      {cluster(both, "1", both, "1", "1", worker("1", old)), false, "Staged", "lack the staged CA, so upgrade or replace them: w"},
		"staged, node unknown":     {cluster(both, "1", both, "1", "1", worker("", nil)), false, "Staged", ": w"},
		"staged, not published":    {publishing(old, cluster(both, "1", both, "1", "1", worker("1", both))), false, "Staged", "does not trust it yet"},
		"staged, pods behind":      {withOldPods(cluster(both, "1", both, "1", "1", worker("1", both))), false, "Staged", "DaemonSet pods"},
		"promoted, pods behind":    {withOldPods(cluster(both, "2", both, "2", "2", worker("2", both))), false, "Promoted", "DaemonSet pods"},
		"distrusted, pods linger":  {withOldPods(cluster(next, "2", next, "2", "2", worker("2", next))), true, "Distrusted", "still trust it"},
		"staged, done":             {cluster(both, "1", both, "1", "1", worker("1", both)), true, "Staged", "safe to promote"},
		"promoted, not applied":    {cluster(both, "2", both, "1", "1", nil), false, "Promoted", "kops update cluster"},
		"promoted, not rolled":     {cluster(both, "2", both, "2", "1", nil), false, "Promoted", "still uses CA 1"},
		"promoted too early":       {cluster(both, "2", both, "2", "2", worker("1", old)), false, "Promoted", "lack the promoted CA"},
		"promoted, node behind":    {cluster(both, "2", both, "2", "2", worker("1", both)), false, "Promoted", "from the old CA, so upgrade or replace them: w"},
		"promoted, node unknown":   {cluster(both, "2", both, "2", "2", worker("", nil)), false, "Promoted", ": w"},
		"promoted, done":           {cluster(both, "2", both, "2", "2", worker("2", both)), true, "Promoted", "safe to distrust"},
		"distrusted too early":     {cluster(next, "2", both, "2", "2", worker("1", both)), false, "Distrusted", "kops trust keypair"},
		"distrusted, not applied":  {cluster(next, "2", both, "2", "2", worker("2", both)), true, "Distrusted", "kops update cluster"},
		"distrusted, node lingers": {cluster(next, "2", next, "2", "2", worker("2", both)), true, "Distrusted", "still trust it, so upgrade or replace them: w"},
		"rotated":                  {cluster(next, "2", next, "2", "2", worker("2", next)), true, "Steady", "no rotation"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			got := judgeRotation(c.cluster)
			g.Expect(got.Status == metav1.ConditionTrue).To(Equal(c.safe), got.Message)
			g.Expect(got.Reason).To(Equal(c.reason))
			g.Expect(got.Message).To(ContainSubstring(c.says))
		})
	}
}
