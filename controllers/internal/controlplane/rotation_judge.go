package controlplane

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
)

const namesShown = 20

// rotation is how far a rotation of the CA has come. kOps's own rolling updates skip Cluster API's
// Machines. Each CA is given by its keypair ID, and one that the store no longer trusts by any other text.
type rotation struct {
	// Trusted is what the keyset trusts, oldest first, and Primary the one that it signs with.
	Trusted []string
	Primary string
	// AppliedTrust and Applied are the same as of the last kops update cluster --yes.
	AppliedTrust []string
	Applied      string
	// Serving issued the API server's certificate. It is empty if that is not known.
	Serving string
	// Accepting is what the API server accepts clients of. It is empty if that is not known.
	Accepting []string
	// Published is what new pods are given to trust. It is empty if that is not known.
	Published []string
	Workers   []rotationWorker
}

// rotationWorker is a node, or data that one may yet boot from. One of which nothing is known has no Authorities, and so is never safe.
type rotationWorker struct {
	Name string
	// Type is empty unless it is one of kOps's own.
	Type bootstrapv1.KopsNodeType
	node.Authorities
	// OldPods says that it has DaemonSet pods from before the latest change of what is published.
	OldPods bool
}

// judgeRotation returns the CARotationSafe condition.
func judgeRotation(c rotation) metav1.Condition {
	primary := slices.Index(c.Trusted, c.Primary)
	staged, old := c.Trusted[primary+1:], c.Trusted[:max(primary, 0)]
	unapplied := !slices.Equal(c.Trusted, c.AppliedTrust) || c.Applied != c.Primary

	var obstacles []string
	note := func(fault string, remedy remedy, is func(rotationWorker) bool) {
		obstacles = append(obstacles, c.findings(fault, remedy, is)...)
	}
	note("these hold certificates from a distrusted CA", remedy{"run kops trust keypair again or replace them", ownRemedy}, func(w rotationWorker) bool {
		return w.Issuer != "" && !slices.Contains(c.Trusted, w.Issuer)
	})
	rotating := len(c.Trusted) > 1
	switch {
	case rotating && unapplied:
		obstacles = append(obstacles, "run kops update cluster --yes and roll the control plane")
	case lacks(c.Accepting, staged) || lacks(c.Published, staged):
		obstacles = append(obstacles, "the control plane does not trust it yet, so run kops update cluster --yes and roll it")
	case rotating && c.Serving != "" && c.Serving != c.Primary:
		obstacles = append(obstacles, "the control plane still uses CA "+c.Serving+", so roll it")
	}

	switch {
	case len(staged) > 0:
		note("these lack the staged CA", renew, func(w rotationWorker) bool { return !subset(staged, w.Trusted) })
		note("these have DaemonSet pods that started before they could trust it", restartPods, hasOldPods)
		return verdict(controlplanev1.CAStagedReason, "CA "+strings.Join(staged, ", ")+" is staged", "promote it", obstacles)
	case len(old) > 0:
		note("these lack the promoted CA", remedy{"upgrade them before the control plane is rolled, or replace them", ownRemedy}, func(w rotationWorker) bool {
			return !slices.Contains(w.Trusted, c.Primary)
		})
		note("these still hold certificates from the old CA", renew, func(w rotationWorker) bool { return slices.Contains(old, w.Issuer) })
		note("these have DaemonSet pods that may trust only the old CA", restartPods, hasOldPods)
		return verdict(controlplanev1.CAPromotedReason, "CA "+c.Primary+" is promoted", "distrust the old one", obstacles)
	}
	if len(obstacles) > 0 {
		return verdict(controlplanev1.CADistrustedReason, "the old CA is distrusted", "roll the control plane", obstacles)
	}
	condition := metav1.Condition{Type: controlplanev1.CARotationSafeCondition, Status: metav1.ConditionTrue, Reason: controlplanev1.CADistrustedReason}
	switch lingering := c.lingering(); {
	case unapplied:
		condition.Message = "the old CA is distrusted: run kops update cluster --yes and roll the control plane"
	case len(lingering) > 0:
		condition.Message = "the old CA is distrusted; " + strings.Join(lingering, "; ")
	default:
		condition.Reason, condition.Message = controlplanev1.CASteadyReason, "no rotation is under way"
	}
	return condition
}

// lingering names those that still trust a distrusted CA.
func (c rotation) lingering() []string {
	trusts := func(w rotationWorker) bool { return !subset(w.Trusted, c.Trusted) || w.OldPods && w.Type == "" }
	return slices.Concat(
		c.findings("these still trust it", renew, trusts),
		c.findings("these have DaemonSet pods that may still trust it", restartPods, func(w rotationWorker) bool { return w.OldPods && !trusts(w) }))
}

// remedy says what to do with nodes that are behind: those of Cluster API, and kOps's own by their type.
type remedy struct {
	managed string
	own     func(bootstrapv1.KopsNodeType) string
}

var (
	renew = remedy{"upgrade or replace them", ownRemedy}
	// kops rolling-update would find nothing to replace such a node for.
	restartPods = remedy{"upgrade or replace them", func(bootstrapv1.KopsNodeType) string { return "delete those pods" }}
)

func ownRemedy(nodeType bootstrapv1.KopsNodeType) string {
	if nodeType == bootstrapv1.NodeTypeKarpenter {
		return "let Karpenter replace them, or delete their Nodes"
	}
	return "replace them with kops rolling-update cluster"
}

func (r remedy) of(w rotationWorker) string {
	if w.Type == "" {
		return r.managed
	}
	return r.own(w.Type)
}

// findings gives a sentence for each remedy that the nodes with a fault need.
func (c rotation) findings(fault string, remedy remedy, has func(rotationWorker) bool) (found []string) {
	names := map[string][]string{}
	for _, worker := range c.Workers {
		if has(worker) {
			names[remedy.of(worker)] = append(names[remedy.of(worker)], worker.Name)
		}
	}
	for _, advice := range slices.Sorted(maps.Keys(names)) {
		found = append(found, fmt.Sprintf("%s, so %s: %s", fault, advice, listed(names[advice])))
	}
	return found
}

func verdict(reason, stage, next string, obstacles []string) metav1.Condition {
	condition := metav1.Condition{Type: controlplanev1.CARotationSafeCondition, Reason: reason}
	if len(obstacles) == 0 {
		condition.Status, condition.Message = metav1.ConditionTrue, fmt.Sprintf("%s and no Machine or enrolled node is behind: it is safe to %s", stage, next)
	} else {
		condition.Status, condition.Message = metav1.ConditionFalse, fmt.Sprintf("%s; do not %s yet: %s", stage, next, strings.Join(obstacles, "; "))
	}
	return condition
}

func listed(names []string) string {
	slices.Sort(names)
	if len(names) > namesShown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namesShown], ", "), len(names)-namesShown)
	}
	return strings.Join(names, ", ")
}

func hasOldPods(w rotationWorker) bool { return w.OldPods }

// lacks is false of what is not known.
func lacks(known, wanted []string) bool { return len(known) > 0 && !subset(wanted, known) }

func subset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(id string) bool { return !slices.Contains(all, id) })
}
