package cloud

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// SetReady marks an infrastructure cluster ready, in those of the zones that are known.
func SetReady(cluster *unstructured.Unstructured, zones []string) error {
	domains := map[string]any{}
	for _, zone := range zones {
		if zone != "" {
			domains[zone] = map[string]any{}
		}
	}
	return cmp.Or(SetStatusMap(cluster, domains, "failureDomains"), unstructured.SetNestedField(cluster.Object, true, "status", "ready"))
}

// SetStatusMap sets a field below status, or removes it if there are no entries.
func SetStatusMap(object *unstructured.Unstructured, entries map[string]any, path ...string) error {
	path = append([]string{"status"}, path...)
	if len(entries) == 0 {
		unstructured.RemoveNestedField(object.Object, path...)
		return nil
	}
	if err := unstructured.SetNestedMap(object.Object, entries, path...); err != nil {
		return fmt.Errorf("setting the status of %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return nil
}

// FixProviderError is the advice that goes with a ProviderError.
const FixProviderError = "fix that in the cloud or in the provider's permissions, and the provider tries again; if the template is wrong or the instance has ended, replace the Machine"

// ProviderError returns what a provider says is wrong with its machine or pool, or nothing. Cluster
// API passes on only the Ready condition, which may say no more than "0 of 2 completed".
func ProviderError(object *unstructured.Unstructured) string {
	var status struct {
		FailureMessage string
		Conditions     []struct{ Type, Status, Severity, Reason, Message string }
	}
	content, err := json.Marshal(object.Object["status"])
	if err != nil || json.Unmarshal(content, &status) != nil {
		return ""
	}
	for _, c := range status.Conditions {
		failed := c.Severity == "Error" || c.Message != "" && (c.Severity == "Warning" || c.Status == "Unknown")
		if failed && c.Status != "True" && c.Type != "Ready" {
			return Quote(strings.Join(slices.DeleteFunc([]string{c.Reason, c.Message}, func(s string) bool { return s == "" }), ": "))
		}
	}
	return Quote(status.FailureMessage)
}

// requestID differs at each attempt, and would keep a status from settling.
var requestID = regexp.MustCompile(`(?i)\brequest ?id: [-\w]*,? ?`)

// Quote makes a provider's or a cloud's words fit one line of a message.
func Quote(words string) string {
	const limit = 800
	words = OneLine(requestID.ReplaceAllString(words, ""))
	if len(words) > limit {
		words = strings.ToValidUTF8(words[:limit], "") + "…"
	}
	return words
}
