// Package record says what the stored state of maintenance means. The manager, its metrics, its
// hooks and the CLI all ask it, so that they agree.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// Short names for the stored types.
type (
	Record  = bootstrapv1.MaintenanceRecord
	Request = bootstrapv1.MaintenanceRequest
	Result  = bootstrapv1.MaintenanceResult
	Run     = bootstrapv1.MaintenanceRun
	Outcome = bootstrapv1.MaintenanceOutcome
)

// Format is the version of the record, the rollouts and the slot table. Readers ignore fields that
// they do not know, so it rises only for a change that an older reader must refuse.
const Format = 1

// Kinds are all that a record may hold.
var Kinds = []bootstrapv1.MaintenanceKind{
	bootstrapv1.MaintenanceUpgrade, bootstrapv1.MaintenancePatch, bootstrapv1.MaintenanceReboot, bootstrapv1.MaintenancePackages,
}

var (
	sources = []bootstrapv1.MaintenanceSource{
		bootstrapv1.SourceMachine, bootstrapv1.SourceMachineDeployment, bootstrapv1.SourceInPlaceUpdate, bootstrapv1.SourcePolicy, bootstrapv1.SourcePackage,
	}
	// phases are in the order in which a run may pass them under one plan.
	phases = []bootstrapv1.MaintenancePhase{
		bootstrapv1.PhasePreparing, bootstrapv1.PhaseDraining, bootstrapv1.PhaseApplying, bootstrapv1.PhaseUnresponsive,
		bootstrapv1.PhaseVerifying, bootstrapv1.PhaseRenewing, bootstrapv1.PhaseSettling, bootstrapv1.PhaseCancelling, bootstrapv1.PhaseEnding,
	}
	outcomes = []Outcome{
		bootstrapv1.OutcomeSucceeded, bootstrapv1.OutcomeRefused, bootstrapv1.OutcomeFailed, bootstrapv1.OutcomeRolledBack, bootstrapv1.OutcomeUnsettled,
		bootstrapv1.OutcomeBroken, bootstrapv1.OutcomeAbandoned, bootstrapv1.OutcomeWithdrawn, bootstrapv1.OutcomePostponed,
	}
	steps = []node.Step{node.StepPrepare, node.StepApply, node.StepCancel}
)

// Read returns the object's record, or an error if it is one that no release would have written.
func Read(object metav1.Object) (Record, error) {
	record, err := bootstrapv1.MaintenanceOf(object)
	if err != nil {
		return Record{}, err
	}
	if err := CheckFormat(record.Format); err != nil {
		return Record{}, fmt.Errorf("annotation %s of %s %w", bootstrapv1.MaintenanceAnnotation, object.GetName(), err)
	}
	if err := validate(&record); err != nil {
		return Record{}, damaged(bootstrapv1.MaintenanceAnnotation, object, err)
	}
	record.Format = 0
	return record, nil
}

// Encode returns the value of the annotation, or nothing for an empty record.
func Encode(record Record) (string, error) {
	if Equal(&record, &Record{}) {
		return "", nil
	}
	record.Format = Format
	text, err := json.Marshal(record)
	return string(text), err
}

// ErrNewerFormat marks stored state that must be neither used nor overwritten.
var ErrNewerFormat = errors.New("run the release of capkops that wrote it")

// CheckFormat refuses a format that this release does not know.
func CheckFormat(format int) error {
	if format > Format {
		return fmt.Errorf("has format %d and this release reads format %d: %w", format, Format, ErrNewerFormat)
	}
	return nil
}

func damaged(annotation string, object metav1.Object, cause error) error {
	return fmt.Errorf("annotation %s of %s is damaged (%w): restore or remove it", annotation, object.GetName(), cause)
}

func validate(record *Record) error {
	for _, result := range record.Results {
		if err := ValidateRequest(result.Request); err != nil {
			return err
		}
		if !slices.Contains(outcomes, result.Outcome) {
			return fmt.Errorf("a result has the unknown outcome %s", Quote(string(result.Outcome)))
		}
	}
	if record.Run == nil {
		return nil
	}
	return validateRun(record.Run)
}

func validateRun(run *Run) error {
	needsOutcome := run.Phase == bootstrapv1.PhaseCancelling || run.Phase == bootstrapv1.PhaseEnding
	switch {
	case run.ID == "" || run.NodeName == "" || run.Since.IsZero():
		return errors.New("the run lacks its ID, its Node or its time")
	case !slices.Contains(phases, run.Phase):
		return fmt.Errorf("the run has the unknown phase %s", Quote(string(run.Phase)))
	case !slices.Contains(steps, run.Step):
		return fmt.Errorf("the run has the unknown step %s", Quote(string(run.Step)))
	case (needsOutcome || run.Outcome != "") && !slices.Contains(outcomes, run.Outcome):
		return fmt.Errorf("the run has the unknown outcome %s", Quote(string(run.Outcome)))
	case (run.Packages != nil) != (run.Request.Source == bootstrapv1.SourcePackage):
		return errors.New("the run's packages do not match its request")
	case (run.Patch != nil) != (run.Request.Kind == bootstrapv1.MaintenancePatch):
		return errors.New("the run's patch does not match its request")
	}
	return ValidateRequest(run.Request)
}

// ValidateRequest refuses a request of an unknown kind or source.
func ValidateRequest(request Request) error {
	if !slices.Contains(Kinds, request.Kind) || !slices.Contains(sources, request.Source) ||
		(request.Kind == bootstrapv1.MaintenancePackages) != (request.Source == bootstrapv1.SourcePackage) {
		return fmt.Errorf("a request of kind %s from %s is unknown", Quote(string(request.Kind)), Quote(string(request.Source)))
	}
	return nil
}

// Equal reports whether two records say the same. It is quick for a node that has no run.
func Equal(a, b *Record) bool {
	return a.Broken == b.Broken && a.Sequence == b.Sequence && a.Owns == b.Owns && a.LastRunID == b.LastRunID && a.UpgradedNodeUID == b.UpgradedNodeUID &&
		a.Cleaned == b.Cleaned && samePods(a.BrokenPods, b.BrokenPods) && slices.Equal(a.Results, b.Results) && samePackages(a.Packages, b.Packages) &&
		(a.Waiting == b.Waiting || (a.Waiting != nil && b.Waiting != nil && *a.Waiting == *b.Waiting)) &&
		a.CopyNumber == b.CopyNumber && a.ManagedVersion == b.ManagedVersion && a.Rebooted == b.Rebooted && deepEqual(a.Patch, b.Patch) && deepEqual(a.Run, b.Run)
}

func samePods(a, b bootstrapv1.MaintenancePods) bool {
	return slices.Equal(a.StaticPods, b.StaticPods) && slices.Equal(a.DaemonSets, b.DaemonSets)
}

func samePackages(a, b bootstrapv1.PackageRecord) bool {
	return slices.Equal(a.Failures, b.Failures) &&
		slices.EqualFunc(a.Installed, b.Installed, func(a, b bootstrapv1.InstalledPackage) bool { return a.Digest == b.Digest })
}

func deepEqual[T any](a, b *T) bool { return a == b || equality.Semantic.DeepEqual(a, b) }
