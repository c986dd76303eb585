package release

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"k8s.io/kops/util/pkg/vfs"
	"k8s.io/utils/lru"

	"github.com/capkops/capkops/bootstrap/internal/store"
)

const (
	fetchTimeout = 20 * time.Second
	// refetchTimeout is short because an earlier answer can be used.
	refetchTimeout = 3 * time.Second
	maxAnswerBytes = 4096
)

// fetched keeps the last good answer from each URL, for when its host is down.
var fetched = lru.New(4096)

// fetchWord returns the first word of a small file, from the first URL where it matches valid.
// Its error is the same at each attempt, and holds nothing that a host said.
func (f Files) fetchWord(ctx context.Context, urls []string, valid *regexp.Regexp) (string, error) {
	if !f.OwnCredentials && !isHTTP(urls[0]) {
		return "", errors.New("only http and https are read for a store that has credentials of its own")
	}
	earlier, known := fetched.Get(urls[0])
	timeout := fetchTimeout
	if known {
		timeout = refetchTimeout
	}
	var failure error
	for i, location := range urls {
		word, err := fetchOne(ctx, location, timeout, valid)
		if err == nil {
			fetched.Add(urls[0], word)
			return word, nil
		}
		if i == 0 {
			failure = err
		}
	}
	if known {
		return earlier.(string), nil
	}
	return "", failure
}

func fetchOne(ctx context.Context, location string, timeout time.Duration, valid *regexp.Regexp) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	read := readBucket
	if isHTTP(location) {
		read = readHTTP
	}
	content, err := read(ctx, location)
	if err != nil {
		return "", err
	}
	words := strings.Fields(string(content))
	if len(words) == 0 || !valid.MatchString(words[0]) {
		return "", errors.New("the file holds something else")
	}
	return words[0], nil
}

func readHTTP(ctx context.Context, location string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, errors.New("the URL is malformed")
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, errors.New("the host cannot be reached")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the host answers %d", response.StatusCode)
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if err != nil {
		return nil, errors.New("the answer was cut short")
	}
	return content, nil
}

func readBucket(ctx context.Context, location string) ([]byte, error) {
	object, err := vfs.NewVFSContext().BuildVfsPath(location)
	if err != nil {
		return nil, errors.New("the URL is not one that kOps can read")
	}
	content, err := store.Abandon(ctx, func() ([]byte, error) { return object.ReadFile(ctx) })
	if err != nil {
		return nil, errors.New("the object is missing or cannot be read")
	}
	return content, nil
}

func isHTTP(location string) bool {
	return strings.HasPrefix(location, "https://") || strings.HasPrefix(location, "http://")
}

// redacted is a URL fit for a message.
func redacted(location string) string {
	parsed, err := url.Parse(location)
	if err != nil {
		return "a malformed URL"
	}
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}
