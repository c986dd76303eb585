package record

import (
	"fmt"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// Limits on text, which may come from a node.
const (
	maxMessageLength = 1024
	maxQuoteLength   = 600
)

// Describe names a request in a sentence.
func Describe(request Request) string {
	if request.Source == bootstrapv1.SourceInPlaceUpdate {
		return "in-place update"
	}
	return fmt.Sprintf("%s %q", strings.ToLower(string(request.Kind)), request.ID)
}

// Truncate cuts a message to a length that suits an annotation or an event.
func Truncate(message string) string { return TruncateTo(message, maxMessageLength) }

// TruncateTo cuts text to at most length bytes.
func TruncateTo(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length-len("...")], "") + "..."
}

// Quote makes a node's words safe to repeat.
func Quote(text string) string { return fmt.Sprintf("%q", TruncateTo(text, maxQuoteLength)) }

// Summarize joins the first few items of a list.
func Summarize(items []string) string {
	const shown = 3
	if len(items) > shown {
		return fmt.Sprintf("%s; and %d more", strings.Join(items[:shown], "; "), len(items)-shown)
	}
	return strings.Join(items, "; ")
}
