package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// S3Credentials open an s3:// store in place of the process's own.
type S3Credentials struct{ AccessKeyID, SecretAccessKey, SessionToken, Region, Endpoint string }

var (
	s3HTTPClient = awshttp.NewBuildableClient().Freeze()
	regionName   = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9]{0,62}$`)
)

// bucket is an s3:// store whose client takes nothing from the environment, which kOps's would.
type bucket struct {
	client       *s3.Client
	name, prefix string
	region       atomic.Pointer[string]
}

func openS3(storeURL string, key S3Credentials) (backend, error) {
	// A Secret made from a file or by echo ends each value with a line break.
	for _, value := range []*string{&key.AccessKeyID, &key.SecretAccessKey, &key.SessionToken, &key.Region, &key.Endpoint} {
		*value = strings.TrimSpace(*value)
	}
	location, isS3 := strings.CutPrefix(storeURL, "s3://")
	if why := key.fault(isS3); why != "" {
		return nil, problem.New(bootstrapv1.InvalidSourceReason, "the credentials for %s cannot be used: %s", storeURL, why)
	}
	options := s3.Options{
		Credentials: credentials.NewStaticCredentialsProvider(key.AccessKeyID, key.SecretAccessKey, key.SessionToken),
		HTTPClient:  s3HTTPClient,
		Retryer:     retry.AddWithMaxBackoffDelay(retry.NewStandard(), 500*time.Millisecond),

		DisableLogOutputChecksumValidationSkipped: true,
	}
	if key.Endpoint != "" {
		options.BaseEndpoint, options.UsePathStyle = &key.Endpoint, true
	}
	b := &bucket{client: s3.New(options)}
	b.name, b.prefix, _ = strings.Cut(location, "/")
	b.region.Store(new(cmp.Or(key.Region, "us-east-1")))
	return b, nil
}

func (c S3Credentials) fault(isS3 bool) string {
	endpoint, err := url.Parse(c.Endpoint)
	switch {
	case !isS3:
		return "a key opens only s3:// stores; write the store as s3://bucket and give its endpoint, or give no key"
	case c.AccessKeyID == "" || c.SecretAccessKey == "":
		return "give both accessKeyID and secretAccessKey"
	case c.Region != "" && !regionName.MatchString(c.Region):
		return "give the region as a name such as eu-west-1"
	case c.Endpoint != "" && (err != nil || endpoint.Scheme != "https" && endpoint.Scheme != "http" ||
		endpoint.Host == "" || endpoint.User != nil || strings.ContainsAny(c.Endpoint, "?#")):
		return "give the endpoint as https://host or https://host:port"
	}
	return ""
}

func (b *bucket) copy(ctx context.Context, key string, to io.Writer) error {
	object, err := inRegion(ctx, b, b.client.GetObject, &s3.GetObjectInput{Bucket: &b.name, Key: new(path.Join(b.prefix, key))})
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && refusal.ErrorCode() == "NoSuchKey" {
		return fs.ErrNotExist
	}
	if err != nil {
		return err
	}
	defer object.Body.Close()
	_, err = io.Copy(to, object.Body)
	return err
}

func (b *bucket) objects(ctx context.Context, dir string) ([]string, error) {
	objects, _, err := b.list(ctx, dir, new("/"))
	return slices.Collect(maps.Keys(objects)), err
}

func (b *bucket) clusters(ctx context.Context) ([]string, error) {
	_, dirs, err := b.list(ctx, "", new("/"))
	if err != nil {
		return nil, err
	}
	var names []string
	for _, name := range dirs {
		switch err := b.copy(ctx, name+"/config", io.Discard); {
		case err == nil:
			names = append(names, name)
		case ctx.Err() != nil:
			return nil, err
		}
	}
	return names, nil
}

func (b *bucket) versions(ctx context.Context, tree string) (versions, error) {
	objects, _, err := b.list(ctx, tree, nil)
	listing := versions{}
	for name, etag := range objects {
		listing[tree+name] = etag
	}
	return listing, err
}

// list returns the ETags of a directory's objects by their relative keys. A delimiter keeps it out of the directories below, which it then names.
func (b *bucket) list(ctx context.Context, dir string, delimiter *string) (objects versions, dirs []string, err error) {
	prefix := strings.TrimPrefix(path.Join(b.prefix, dir)+"/", "/")
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, Delimiter: delimiter}
	objects = versions{}
	for {
		page, err := inRegion(ctx, b, b.client.ListObjectsV2, input)
		if err != nil {
			return nil, nil, err
		}
		for _, object := range page.Contents {
			if object.Key != nil && *object.Key != prefix {
				objects[strings.TrimPrefix(*object.Key, prefix)] = aws.ToString(object.ETag)
			}
		}
		for _, common := range page.CommonPrefixes {
			if common.Prefix != nil {
				dirs = append(dirs, path.Base(*common.Prefix))
			}
		}
		if page.NextContinuationToken == nil || page.IsTruncated == nil || !*page.IsTruncated {
			return objects, dirs, nil
		}
		input.ContinuationToken = page.NextContinuationToken
	}
}

// inRegion makes a request, and repeats it once if S3 says that the bucket is in another region.
func inRegion[In, Out any](ctx context.Context, b *bucket, request func(context.Context, In, ...func(*s3.Options)) (Out, error), input In) (Out, error) {
	region := *b.region.Load()
	setRegion := func(options *s3.Options) { options.Region = region }
	output, err := request(ctx, input, setRegion)
	refusal, ok := errors.AsType[*awshttp.ResponseError](err)
	if !ok || refusal.Response == nil || refusal.Response.Response == nil {
		return output, err
	}
	actual := refusal.Response.Header.Get("X-Amz-Bucket-Region")
	if actual == region || !regionName.MatchString(actual) {
		return output, err
	}
	region = actual
	b.region.Store(&actual)
	return request(ctx, input, setRegion)
}
