package store

import (
	"context"
	"errors"
	"io/fs"
	"regexp"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

const (
	fixAccess      = "give the credentials permission to list and read the cluster's directory"
	fixCredentials = "supply valid credentials for the store"
	fixNetwork     = "check the store's URL and endpoint, and the network between here and there"
	fixWait        = "try again once the store has recovered"
)

// causes are matched against an error's text, because kOps's VFS flattens the errors of the
// clouds' libraries. That text is never passed on: it holds request IDs and addresses, and
// whatever the endpoint chose to say.
var causes = []struct {
	pattern            *regexp.Regexp
	reason, cause, fix string
}{
	{regexp.MustCompile(`InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|InvalidToken|AuthenticationFailed|(StatusCode:|Error|RESPONSE|but got) 401\b`),
		bootstrapv1.StoreForbiddenReason, "the credentials are wrong or have expired", fixCredentials},
	{regexp.MustCompile(`AccessDenied|permission denied|(StatusCode:|Error|RESPONSE|but got) 403\b`),
		bootstrapv1.StoreForbiddenReason, "access is denied", fixAccess},
	{regexp.MustCompile(`(?i)(get|refresh cached|find default) credentials|cannot be empty when S3_ENDPOINT|DefaultAzureCredential|openstack credential`),
		bootstrapv1.StoreForbiddenReason, "no credentials were found", fixCredentials},
	{regexp.MustCompile(`NoSuchBucket|bucket doesn't exist|StatusCode: 404\b`),
		bootstrapv1.StoreUnreachableReason, "the bucket does not exist", "correct the store's URL"},
	{regexp.MustCompile(`PermanentRedirect|AuthorizationHeaderMalformed|StatusCode: 301\b`),
		bootstrapv1.StoreUnreachableReason, "the bucket is in another region", "correct the region"},
	{regexp.MustCompile(`SlowDown|ServerBusy|(StatusCode:|Error|RESPONSE|but got) 429\b`),
		bootstrapv1.StoreUnreachableReason, "the store is throttling requests", fixWait},
	{regexp.MustCompile(`(StatusCode:|Error|RESPONSE|but got) 5\d\d\b`),
		bootstrapv1.StoreUnreachableReason, "the store reports an error of its own", fixWait},
	{regexp.MustCompile(`x509:|tls:`),
		bootstrapv1.StoreUnreachableReason, "no trusted TLS connection can be made", "check the endpoint's scheme and certificate"},
	{regexp.MustCompile(`no such host`), bootstrapv1.StoreUnreachableReason, "the host's name does not resolve", fixNetwork},
	{regexp.MustCompile(`connection refused`), bootstrapv1.StoreUnreachableReason, "the connection is refused", fixNetwork},
	{regexp.MustCompile(`unexpected EOF|connection reset`), bootstrapv1.StoreUnreachableReason, "the answer was cut short", fixNetwork},
	{regexp.MustCompile(`is a directory|not a directory`),
		bootstrapv1.StoreObjectInvalidReason, "there is a file where a directory should be, or the reverse", "correct the store's URL, or restore the object"},
}

// explain turns a backend's error into one that is the same at each attempt.
func (s *Store) explain(ctx context.Context, key string, err error) error {
	if _, explained := errors.AsType[*problem.Error](err); explained || err == nil || errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	reason, cause, fix := bootstrapv1.StoreUnreachableReason, "the request failed", fixNetwork
	for _, known := range causes {
		if known.pattern.MatchString(err.Error()) {
			reason, cause, fix = known.reason, known.cause, known.fix
			break
		}
	}
	if ctx.Err() != nil {
		reason, cause, fix = bootstrapv1.StoreUnreachableReason, "it did not answer in time", fixNetwork
	}
	// Which object an outage hits is chance, so only lasting failures name theirs.
	where := s.URL
	if reason != bootstrapv1.StoreUnreachableReason {
		where += "/" + key
	}
	return problem.New(reason, "cannot read %s: %s; %s", where, cause, fix)
}

// lasting says whether reading the same object again would fail in the same way.
func lasting(err error) bool {
	known, ok := errors.AsType[*problem.Error](err)
	return errors.Is(err, fs.ErrNotExist) || ok && known.Reason != bootstrapv1.StoreUnreachableReason
}

func denied(err error) bool {
	known, ok := errors.AsType[*problem.Error](err)
	return ok && known.Reason == bootstrapv1.StoreForbiddenReason
}
