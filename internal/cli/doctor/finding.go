package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
	"github.com/capkops/capkops/internal/maintenance/record"
)

// verdict is the result of a check, the worst last.
type verdict int

const (
	passed verdict = iota
	// warning is worth knowing, and keeps no node from joining.
	warning
	unchecked
	waiting
	broken
)

var verdictLabels = map[verdict]term.Cell{
	passed:    {Text: "ok", Color: term.Green},
	warning:   {Text: "warning", Color: term.Yellow},
	unchecked: {Text: "unchecked", Color: term.Yellow},
	waiting:   {Text: "waiting", Color: term.Yellow},
	broken:    {Text: "BROKEN", Color: term.Red},
}

var verdictStates = map[verdict]string{passed: "Passed", warning: "Warning", unchecked: "Unchecked", waiting: "Waiting", broken: "Failed"}

type finding struct {
	verdict verdict
	// text is the cause. Where it comes from a condition of capkops, it ends with the fix.
	text  string
	fixes []string
}

func found(v verdict, format string, args ...any) finding {
	return finding{verdict: v, text: fmt.Sprintf(format, args...)}
}

func (f finding) fix(format string, args ...any) finding {
	f.fixes = append(f.fixes, fmt.Sprintf(format, args...))
	return f
}

// about names the node, and fits advice that is written for a Machine to it.
func (f finding) about(w snapshot.Worker) finding {
	fitted := found(f.verdict, "%s: %s", w.Title(), f.text)
	for _, fix := range f.fixes {
		fitted.fixes = append(fitted.fixes, record.Advise(w.Key(), fix))
	}
	return fitted
}

func countAndName(keys []string) string {
	return fmt.Sprintf("%s (%s)", count(len(keys), snapshot.Noun(keys...)), record.Summarize(snapshot.Names(keys)))
}

// worstOf returns the first of the worst findings.
func worstOf(findings ...finding) finding {
	return slices.MaxFunc(findings, func(a, b finding) int { return cmp.Compare(a.verdict, b.verdict) })
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// fromCondition reads a condition of capkops, whose message has the cause and the fix.
func fromCondition(c metav1.Condition, fine string) finding {
	switch {
	case c.Status == metav1.ConditionTrue && c.Message != "" && c.Type == controlplanev1.StoreReadableCondition:
		return found(warning, "%s", c.Message)
	case c.Status == metav1.ConditionTrue:
		return found(passed, "%s", fine)
	case c.Status == metav1.ConditionUnknown || strings.HasPrefix(c.Reason, "WaitingFor") || c.Reason == bootstrapv1.ConfigurationUnknownReason:
		return found(waiting, "%s", cmp.Or(c.Message, "the manager has not reported "+c.Type+" yet"))
	}
	return found(broken, "%s: %s", c.Reason, c.Message)
}

// overdue is the verdict on something that began at a time, and should be over within a limit.
func (d *doctor) overdue(since metav1.Time, limit time.Duration) verdict {
	if d.now.Sub(since.Time) > limit {
		return broken
	}
	return waiting
}

func unknownDrift(reason, message string) finding {
	return found(warning, "its drift is unknown (%s): %s", reason, message)
}
