// Package summary is the manager's account of a node configuration, which upgrades and capkops diff compare.
// It is kept once for each digest, however many Machines share that, and holds nothing that came from a Secret.
package summary

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/yamlinput"
)

// Sections are the keys of a summary, in the order in which to show them. Each holds lines of text.
var Sections = []string{"versions", "artefacts", "nodeup-config", "boot-config", "environment", "files", "trust", "first-boot-commands"}

// Fingerprint matches the placeholder of a hidden value. It tells two values apart, and must not be
// printed, because a short secret could be guessed from it.
var Fingerprint = regexp.MustCompile(`<hidden:[0-9a-f]{12}>`)

var (
	// privateKey matches the fields of nodeup's configuration that hold users' own text.
	privateKey = regexp.MustCompile(`(?i)^(content|manifest|environment|command|configOverride|configAdditions|httpProxy|discoveryService.*)$|password|secret$|token$|credentials$`)
	urlUser    = regexp.MustCompile(`://[^/\s]+@`)
	urlQuery   = regexp.MustCompile(`(://[^\s?]+\?)\S+`)
)

// Input is all that a Configuration's digest covers.
type Input struct {
	Configuration node.Configuration
	NodeupConfig  []byte
	Spec          bootstrapv1.KopsConfigSpec
}

// Name is that of the Secret which holds a configuration's summary.
func Name(cluster, digest string) string {
	return fmt.Sprintf("%s-configuration-%.16s", cluster, digest)
}

// Summary sums the configuration up.
func (in Input) Summary() (Summary, error) {
	c := in.Configuration
	nodeup, nodeupErr := redactYAML(in.NodeupConfig)
	boot, bootErr := redactYAML(c.BootConfig)
	if err := cmp.Or(nodeupErr, bootErr); errors.Is(err, yamlinput.ErrTooLarge) {
		return nil, fmt.Errorf("configuration %.12s is too large: %w; shorten it with kops edit", c.Digest, err)
	} else if err != nil {
		// The parser's message may quote the text.
		return nil, fmt.Errorf("configuration %.12s is not YAML", c.Digest)
	}
	sections := Summary{"nodeup-config": nodeup, "boot-config": boot}
	line := func(section, format string, args ...any) {
		sections[section] = fmt.Appendf(sections[section], format+"\n", args...)
	}
	line("versions", "kubernetes: %s\nkops: %s", c.KubernetesVersion, c.KopsVersion)
	for _, artifact := range slices.Concat(c.Nodeup, c.Agent, c.Assets) {
		line("artefacts", "%s %s sha256:%s", artifact.Architecture, redactURLs(strings.Join(artifact.URLs, " ")), artifact.SHA256)
	}
	for _, variable := range c.Environment {
		if slices.Contains([]string{"http_proxy", "https_proxy"}, variable.Name) {
			variable.Value = hide(variable.Value)
		}
		line("environment", "%s=%s", variable.Name, variable.Value)
	}
	for _, file := range c.Files {
		if !bytes.Equal(file.Content, in.NodeupConfig) {
			line("files", "%s %s %04o %s", file.Path, file.Owner, file.Mode, hide(string(file.Content)))
		}
	}
	line("trust", "signer %s, CA sha256:%x", c.Signer.Address, sha256.Sum256(c.Signer.CA))
	for _, key := range c.TrustedKeys {
		line("trust", "plan key %x", []byte(key))
	}
	for _, command := range in.Spec.PreNodeupCommands {
		line("first-boot-commands", "before nodeup: %s", hide(command))
	}
	for _, command := range in.Spec.PostNodeupCommands {
		line("first-boot-commands", "after nodeup: %s", hide(command))
	}
	return sections, nil
}

func hide(value string) string { return fmt.Sprintf("<hidden:%.6x>", sha256.Sum256([]byte(value))) }

func redactURLs(text string) string {
	text = urlUser.ReplaceAllStringFunc(text, func(user string) string { return "://" + hide(user) + "@" })
	return urlQuery.ReplaceAllStringFunc(text, func(url string) string {
		path, query, _ := strings.Cut(url, "?")
		return path + "?" + hide(query)
	})
}

func redactYAML(text []byte) ([]byte, error) {
	var document any
	keepNumbers := func(decoder *json.Decoder) *json.Decoder {
		decoder.UseNumber()
		return decoder
	}
	if err := yamlinput.Unmarshal(text, &document, keepNumbers); err != nil {
		return nil, err
	}
	return yaml.Marshal(redact(document, false))
}

func redact(value any, private bool) any {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			value[key] = redact(inner, private || privateKey.MatchString(key))
		}
	case []any:
		for i, inner := range value {
			value[i] = redact(inner, private)
		}
	case string:
		if private {
			return hide(value)
		}
		return redactURLs(value)
	}
	return value
}
