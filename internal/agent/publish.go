package agent

import (
	"context"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/protocol"
)

// publish makes the agent's annotations true, and writes nothing if they are.
func (a *agent) publish(ctx context.Context) error {
	a.publishing.Lock()
	defer a.publishing.Unlock()
	n, r := a.node.Load(), a.journal.get()
	if n == nil {
		return nil
	}
	want, err := statusAnnotations(r, a.intake.currentObjection(), a.timeLimit(r))
	if err != nil {
		return err
	}
	owned := isStatus
	// The inventory waits for a run's result rather than describe a host in mid-change.
	if !r.Mixed || !r.underWay() {
		maps.Copy(want, a.inventory.Annotations(ctx))
		owned = func(key string) bool { return isStatus(key) || isInventory(key) }
	}
	changes := annotationChanges(n.Metadata.Annotations, want, owned)
	if len(changes) == 0 {
		return nil
	}
	return a.api.Annotate(ctx, changes)
}

func statusAnnotations(r record, objection string, limit time.Duration) (map[string]string, error) {
	annotations := map[string]string{node.StateAnnotation: string(r.State)}
	if reasons := slices.DeleteFunc([]string{objection, r.Reason}, func(s string) bool { return s == "" }); len(reasons) > 0 {
		annotations[node.ReasonAnnotation] = strings.Join(reasons, "; the latest run: ")
	}
	if r.Plan.Run == "" {
		return annotations, nil
	}
	report := node.Report{Format: node.Format, Run: r.Plan.Run, Sequence: r.Plan.Sequence, State: r.State, Reason: r.Reason}
	report.PackagesChanged, report.Culprit = r.PackagesChanged, r.Culprit
	report.TimeLimitSeconds = int64(math.Ceil(limit.Seconds()))
	sealed, err := protocol.SealReport(report, r.Body.ReportKey)
	annotations[node.AppliedAnnotation] = sealed
	return annotations, err
}

func isStatus(key string) bool {
	return key == node.StateAnnotation || key == node.ReasonAnnotation || key == node.AppliedAnnotation
}

func isInventory(key string) bool {
	return key == node.CertificatesExpireAnnotation || key == node.AuthoritiesAnnotation || strings.HasPrefix(key, node.ComponentAnnotationPrefix)
}

func annotationChanges(have, want map[string]string, owned func(string) bool) map[string]*string {
	changes := map[string]*string{}
	for key := range have {
		if _, wanted := want[key]; owned(key) && !wanted {
			changes[key] = nil
		}
	}
	for key, value := range want {
		if have[key] != value {
			changes[key] = &value
		}
	}
	return changes
}

var (
	urlUser  = regexp.MustCompile(`(://)[^/\s]*@`)
	urlQuery = regexp.MustCompile(`(://[^\s?"]*)\?[^\s"]*`)
)

// presentable makes text fit for an annotation: one short line, without the credentials that URLs may hold.
func presentable(text string) string {
	const limit = 1500
	text = urlQuery.ReplaceAllString(urlUser.ReplaceAllString(text, "$1"), "$1")
	text = strings.ReplaceAll(strings.TrimSpace(text), "\n", "; ")
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "")
}
