package doctor

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/cli/term"
)

// verdict is how a link stands, the worst last.
type verdict int

const (
	sound verdict = iota
	// caution is worth knowing, and keeps no node from joining.
	caution
	unchecked
	waiting
	broken
)

var verdictLabels = map[verdict]term.Cell{
	sound: {Text: "ok", Color: term.Green}, caution: {Text: "warning", Color: term.Yellow}, unchecked: {Text: "unchecked", Color: term.Yellow}, waiting: {Text: "waiting", Color: term.Yellow}, broken: {Text: "BROKEN", Color: term.Red},
}

type finding struct {
	verdict verdict
	// text is the cause. Where it comes from a condition of capkops, it ends with the mend.
	text  string
	mends []string
}

func found(v verdict, format string, args ...any) finding {
	return finding{verdict: v, text: fmt.Sprintf(format, args...)}
}

func (f finding) mend(format string, args ...any) finding {
	f.mends = append(f.mends, fmt.Sprintf(format, args...))
	return f
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// fromCondition reads a condition of capkops, whose message has the cause and the mend.
func fromCondition(c metav1.Condition, fine string) finding {
	switch {
	case c.Status == metav1.ConditionTrue && c.Message != "" && c.Type == controlplanev1.StoreReadableCondition:
		return found(caution, "%s", c.Message)
	case c.Status == metav1.ConditionTrue:
		return found(sound, "%s", fine)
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
