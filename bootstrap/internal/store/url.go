// Package store reads objects from a kOps state store.
package store

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// objectSchemes are the schemes of kOps's VFS, besides file, that can hold a cluster.
var objectSchemes = []string{"azureblob", "do", "gs", "hos", "linode", "s3", "scw", "swift"}

var bucketName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9_.]*$`)

// CleanURL returns the one spelling of a store's URL. Its errors never repeat the URL, which
// may hold a password.
func CleanURL(raw string) (string, error) {
	raw = strings.TrimSpace(raw)
	scheme, location, found := strings.Cut(raw, "://")
	if !found {
		scheme, location = "file", raw
	}
	scheme = strings.ToLower(scheme)
	if strings.ContainsFunc(location, unicode.IsControl) {
		return "", invalidURL("it holds a control character")
	}
	if slices.ContainsFunc(strings.Split(location, "/"), func(s string) bool { return s == "." || s == ".." }) {
		return "", invalidURL(`it holds "." or ".." as a directory`)
	}
	if scheme == "file" {
		if !path.IsAbs(location) {
			return "", invalidURL("it is neither a URL nor an absolute path")
		}
		return "file://" + path.Clean(location), nil
	}
	if !slices.Contains(objectSchemes, scheme) {
		return "", invalidURL("its scheme is not file, " + strings.Join(objectSchemes, ", "))
	}
	bucket, prefix, _ := strings.Cut(location, "/")
	switch {
	case strings.Contains(bucket, "@"):
		return "", invalidURL("it holds a user name or password")
	case !bucketName.MatchString(bucket):
		return "", invalidURL("it does not start with a bucket's name")
	case strings.ContainsAny(prefix, `%?#\`):
		return "", invalidURL(`it holds %, ?, # or \`)
	}
	return scheme + "://" + path.Join(bucket, prefix), nil
}

func invalidURL(why string) error {
	return problem.New(bootstrapv1.InvalidSourceReason,
		"the state store's URL is invalid: %s; give it as KOPS_STATE_STORE has it, such as s3://bucket/prefix or file:///path", why)
}
