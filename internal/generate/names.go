package generate

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
)

const (
	// longestDeployment leaves room for a MachineSet's and a Machine's suffix in an instance's name.
	longestDeployment = 51
	digestLength      = 6
)

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// dnsName makes a name that both Kubernetes and GCE accept. One that has to be cut ends in a digest.
func dnsName(limit int, parts ...string) string {
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(strings.Join(parts, "-")), "-"), "-")
	if name[0] <= '9' {
		name = "k" + name
	}
	if len(name) <= limit {
		return name
	}
	return strings.TrimRight(name[:limit-digestLength-1], "-") + "-" + digest([]byte(name))
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])[:digestLength]
}
