package protocol

import (
	"encoding/json"

	"github.com/capkops/capkops/api/node"
)

// ClaimsRun reports whether a sealed report says that it is of this run. Only OpenReport shows that it is.
func ClaimsRun(sealed, runID string) bool {
	var report node.Report
	payload, _, ok := split(sealed)
	return ok && json.Unmarshal(payload, &report) == nil && report.Run == runID
}
