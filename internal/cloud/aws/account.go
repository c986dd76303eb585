package aws

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/capkops/capkops/internal/cloud"
)

const (
	// connectTimeout bounds the search for credentials, and again the first call.
	connectTimeout = 4 * time.Second
	// callTimeout is longer, since a search among a publisher's images is slow.
	callTimeout = 30 * time.Second
)

// errNoLookUp is every answer when the cloud is not to be asked.
var errNoLookUp = errors.New("lookups are off")

// unavailableError says that no call can succeed.
type unavailableError struct{ cause string }

func (e *unavailableError) Error() string { return e.cause }

var refusedCredentials = []string{"AuthFailure", "ExpiredToken", "ExpiredTokenException", "RequestExpired", "InvalidClientTokenId", "UnrecognizedClientException"}

// account makes read-only calls with the caller's credentials, and asks nothing twice.
type account struct {
	ec2                 *ec2.Client
	ssm                 *ssm.Client
	region, clusterName string
	// unavailable, once set, answers every further call.
	unavailable error
	answers     map[string]answer
}

type answer struct {
	value any
	err   error
}

// connect finds credentials as kops does, and tries them on a call that is quick.
func connect(ctx context.Context, region, clusterName string) *account {
	a := &account{region: region, clusterName: clusterName, answers: map[string]answer{}}
	settings, err := loadCredentials(ctx, region)
	if err != nil {
		a.unavailable = &unavailableError{"there are no usable AWS credentials (" + cloud.Quote(err.Error()) + ")"}
		return a
	}
	a.ec2, a.ssm = ec2.NewFromConfig(settings), ssm.NewFromConfig(settings)
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, _ = a.clusterSubnets(ctx) // The answer is kept, whichever it is.
	return a
}

func loadCredentials(ctx context.Context, region string) (awssdk.Config, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	settings, err := config.LoadDefaultConfig(ctx, config.WithRegion(region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return settings, err
	}
	if role := os.Getenv("KOPS_AWS_ROLE_ARN"); role != "" {
		settings.Credentials = awssdk.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(settings), role))
	}
	_, err = settings.Credentials.Retrieve(ctx)
	return settings, err
}

// ask makes a call once for each action and subject. action is the permission that it needs.
func ask[T any](ctx context.Context, a *account, action, subject string, call func(context.Context) (T, error)) (T, error) {
	key := action + " " + subject
	known, asked := a.answers[key]
	if !asked && a.unavailable != nil {
		return *new(T), a.unavailable
	}
	if !asked {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		value, err := call(ctx)
		known = answer{value, a.explain(action, err)}
		a.answers[key] = known
	}
	return known.value.(T), known.err
}

func (a *account) explain(action string, err error) error {
	refusal, answered := errors.AsType[smithy.APIError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		a.unavailable = &unavailableError{"AWS does not answer in time"}
	case !answered:
		a.unavailable = &unavailableError{"AWS cannot be reached (" + cloud.Quote(err.Error()) + ")"}
	case slices.Contains(refusedCredentials, refusal.ErrorCode()):
		a.unavailable = &unavailableError{"AWS refuses the credentials (" + refusal.ErrorCode() + ")"}
	case refusal.ErrorCode() == "UnauthorizedOperation" || refusal.ErrorCode() == "AccessDeniedException":
		return fmt.Errorf("the AWS credentials need the permission %s", action)
	default:
		return fmt.Errorf("AWS answers %s: %s", refusal.ErrorCode(), cloud.Quote(refusal.ErrorMessage()))
	}
	return a.unavailable
}
