// Package enroll decides which Nodes have a KopsNode, and how each of kOps's own gets or loses the agent. It does no I/O.
package enroll

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// Names returns those that the object for a cluster's Node or instance group may have, best first. The last has
// a hash, for when the plain name is invalid, or is another cluster's: "a" and "b-c" join as "a-b" and "c" do.
func Names(cluster, name string) []string {
	const hashLength = 10
	plain := cluster + "-" + name
	stem := notInNames.ReplaceAllString(strings.ToLower(plain), "-")
	stem = strings.Trim(stem[:min(len(stem), validation.DNS1123SubdomainMaxLength-hashLength-1)], "-")
	hashed := stem + "-" + digest(cluster, name)[:hashLength]
	if len(validation.IsDNS1123Subdomain(plain)) > 0 {
		return []string{hashed}
	}
	return []string{plain, hashed}
}

// digest is short enough for a label's value.
func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}
