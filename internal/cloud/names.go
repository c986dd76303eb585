package cloud

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

const digestLength = 6

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// DNSName makes a name that both Kubernetes and GCE accept. One that has to be cut ends in a digest.
func DNSName(limit int, parts ...string) string {
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(strings.Join(parts, "-")), "-"), "-")
	if name[0] <= '9' {
		name = "k" + name
	}
	if len(name) <= limit {
		return name
	}
	return strings.TrimRight(name[:limit-digestLength-1], "-") + "-" + Digest([]byte(name))
}

// Digest is a few characters that tell content apart in a name.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])[:digestLength]
}
