package cloud

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/internal/launch"
)

// UpdateCommand brings generated objects up to date.
const UpdateCommand = "capkops generate --update | kubectl apply -f -"

// Subject is a machine or pool to check, with all that it is judged by.
type Subject struct {
	Group   *launch.Group
	Cluster *clusterv1.Cluster
	// FailureDomain is the Machine's.
	FailureDomain string
	// Served says that kops-controller picks the configuration, by the instance's tags or metadata.
	Served bool
	// InfraMachine is the provider's machine or pool, and InfraCluster its cluster.
	InfraMachine, InfraCluster *unstructured.Unstructured
}

// Finding is one way in which an instance would differ from kOps's.
type Finding struct {
	// Fatal says that it could not launch, or could not join the cluster as kOps builds it.
	Fatal      bool
	Cause, Fix string
}

// Findings are the result of a check.
type Findings []Finding

// Add adds a finding.
func (f *Findings) Add(fatal bool, cause, fix string) { *f = append(*f, Finding{fatal, cause, fix}) }

// Fatal adds a finding that stops the instance.
func (f *Findings) Fatal(cause, fix string) { f.Add(true, cause, fix) }

// Warn adds a finding that does not.
func (f *Findings) Warn(cause, fix string) { f.Add(false, cause, fix) }

// Unfilled adds a finding for each value that is still a variable of capkops generate, and says whether one was.
func (f *Findings) Unfilled(values ...string) bool {
	before := len(*f)
	for _, value := range values {
		if IsPlaceholder(value) {
			f.Fatal("the variable "+value+" has no value",
				"run `"+UpdateCommand+"` with the cloud's credentials, or with --set "+strings.Trim(value, "${}")+"=VALUE")
		}
	}
	return len(*f) > before
}

// Put is the fix that adds a line of YAML, or changes it.
func Put(under, line string, values ...any) string {
	return fmt.Sprintf("under %s put `%s`", under, fmt.Sprintf(line, values...))
}
