package statestore

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/capkops/capkops/bootstrap"
)

// Allowed lists what the manager's own credentials may open.
type Allowed []grant

type grant struct {
	// namespace is empty for a grant to every namespace.
	namespace string
	prefix    string
}

// ParseAllowed reads entries of the form URL or NAMESPACE=URL.
func ParseAllowed(entries []string) (Allowed, error) {
	var allowed Allowed
	for _, entry := range entries {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		namespace, url, scoped := strings.Cut(entry, "=")
		if !scoped || len(validation.IsDNS1123Label(namespace)) > 0 {
			namespace, url = "", entry
		}
		prefix, err := bootstrap.CleanStoreURL(url)
		if err != nil {
			return nil, fmt.Errorf("each allowed state store must be URL or NAMESPACE=URL: %w", err)
		}
		allowed = append(allowed, grant{namespace: namespace, prefix: strings.TrimSuffix(prefix, "/") + "/"})
	}
	return allowed, nil
}

// permits compares whole path elements, so that s3://a does not open s3://ab.
func (a Allowed) permits(namespace, cleanStoreURL, clusterName string) bool {
	cluster := strings.TrimSuffix(cleanStoreURL, "/") + "/" + clusterName + "/"
	return slices.ContainsFunc(a, func(g grant) bool {
		return (g.namespace == "" || g.namespace == namespace) && strings.HasPrefix(cluster, g.prefix)
	})
}
