package preflight

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/change"
	"github.com/capkops/capkops/internal/drift"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/protocol"
)

// action is Full unless every check finds that less will do. Each check says why not, or nothing.
func (f *facts) action() (action bootstrapv1.MaintenanceAction, why string) {
	if !f.Minimal {
		return bootstrapv1.ActionFull, "not all of its policies have disruption: Minimal"
	}
	for _, check := range []func() string{f.checkChange, f.checkAgent, f.checkNode, f.checkHistory, f.checkCertificates, f.checkAuthorities, f.checkPods} {
		if why := check(); why != "" {
			return bootstrapv1.ActionFull, why
		}
	}
	if f.installed == f.Target.Digest {
		return bootstrapv1.ActionNone, "it has the target already"
	}
	return bootstrapv1.ActionLive, "it differs only in " + strings.Join(f.judgment.difference.Names(), ", ")
}

func (f *facts) checkChange() string {
	d := f.judgment.difference
	if why := cmp.Or(d.NeedsNodeup, change.FilesNeedDrain(f.Target.Files, d.Files)); why != "" {
		return why
	}
	for _, taint := range f.lasting(d.TargetTaints) {
		if taint.Effect == string(corev1.TaintEffectNoExecute) && !slices.Contains(f.judgment.OldTaints, taint) {
			return fmt.Sprintf("taint %s evicts pods", taint.Key)
		}
	}
	switch {
	case len(f.judgment.Leftovers) > 0:
		return "an earlier upgrade has left behind " + record.Summarize(f.judgment.Leftovers)
	case f.judgment.RemovesStaticPods:
		return "a static pod's manifest changes"
	case f.installed != f.Target.Digest && len(d.Names()) == 0:
		return "the configuration changes in a way that its summary does not show"
	}
	return ""
}

func (f *facts) checkAgent() string {
	switch annotations := f.Node.Annotations; {
	case !protocol.Understands(annotations, protocol.FieldLive) || f.judgment.Reboots:
		return "its agent is too old for a live change"
	case protocol.HostStatus(annotations).Configuration == "":
		return "its agent does not say which configuration the host has"
	}
	return ""
}

func (f *facts) checkNode() string {
	// Only a run records the version of a Machine that has no MachineSet.
	owner := metav1.GetControllerOfNoCopy(f.Holder)
	machine, isMachine := f.Holder.(*clusterv1.Machine)
	unrecorded := isMachine && (owner == nil || owner.Kind != "MachineSet") && strings.TrimPrefix(machine.Spec.Version, "v") != strings.TrimPrefix(f.Target.Version, "v")
	switch {
	case !run.Ready(f.Node):
		return "the Node is not Ready"
	case metav1.HasAnnotation(f.Node.ObjectMeta, node.FirstBootFailedAnnotation):
		return "a command of its first boot has failed"
	case unrecorded:
		return "the Machine's version is not " + f.Target.Version
	}
	return cmp.Or(strings.Join(f.differences(), "; "), drift.Edited(f.Node), drift.Unfinished(f.Node))
}

// checkHistory looks for the latest upgrade or reboot that may have left the host changed.
func (f *facts) checkHistory() string {
	if f.damage != nil || f.record.Broken != "" {
		return "a run has left it broken, or its record is damaged"
	}
	for _, result := range slices.Backward(f.record.Results) {
		switch outcome := result.Outcome; {
		case result.Request.Kind == bootstrapv1.MaintenancePackages, result.Action == bootstrapv1.ActionNone:
		case outcome == bootstrapv1.OutcomeSucceeded:
			return ""
		case outcome == bootstrapv1.OutcomeRolledBack && result.Action == bootstrapv1.ActionLive:
			// It ran no nodeup, so its rollback has undone all of it.
		case outcome == bootstrapv1.OutcomeRolledBack, outcome == bootstrapv1.OutcomeUnsettled, outcome == bootstrapv1.OutcomeBroken:
			return fmt.Sprintf("an earlier run ended as %s", outcome)
		}
	}
	return ""
}

func (f *facts) checkCertificates() string {
	switch expiry, known := protocol.CertificatesExpiry(f.Node.Annotations); {
	case f.Request.Source == bootstrapv1.SourcePolicy && !schedule.FixesDrift(f.Request):
		return "a policy renews its certificates"
	case !known:
		return "its agent does not say when its certificates expire"
	case protocol.CertificateStateAt(expiry, f.Now) != protocol.CertificatesValid:
		return "its certificates are near their expiry"
	}
	return ""
}

// checkAuthorities lets a node that says nothing of them pass, unless the CA is being rotated.
func (f *facts) checkAuthorities() string {
	ca := f.judgment.difference.CA
	trusted := protocol.CAFingerprints([]byte(ca.Bundle))
	said, says := f.Node.Annotations[node.AuthoritiesAnnotation]
	if !says && len(trusted) == 1 {
		return ""
	}
	var has node.Authorities
	if json.Unmarshal([]byte(said), &has) != nil || !sets.New(has.Trusted...).Equal(sets.New(trusted...)) {
		return "it is not known to trust the certificate authorities that a new node would"
	}
	// kOps names a keypair by its certificate's serial number, except for some that were imported.
	certificates, _ := cert.ParseCertsPEM([]byte(ca.Bundle))
	for i, certificate := range certificates {
		if trusted[i] == has.Issuer && (len(certificates) == 1 || certificate.SerialNumber.String() == ca.KeypairID) {
			return ""
		}
	}
	return "its certificates are not known to come from the certificate authority that now signs"
}

// checkPods finds the DaemonSet pods that a new node would not have, or that a label might take away.
func (f *facts) checkPods() string {
	if f.pods == nil {
		return ""
	}
	d := f.judgment.difference
	for i := range f.pods.Items {
		switch pod := &f.pods.Items[i]; {
		case f.pods.DaemonSets.KeptOffBy(pod, f.lasting(d.TargetTaints)):
			return fmt.Sprintf("DaemonSet %s does not tolerate its taints", drift.DaemonSetOf(pod))
		case f.pods.DaemonSets.SelectsBy(pod, d.Labels):
			return fmt.Sprintf("DaemonSet %s selects it by a label that changes", drift.DaemonSetOf(pod))
		}
	}
	return ""
}
