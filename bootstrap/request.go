package bootstrap

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap/internal/problem"
	"github.com/capkops/capkops/bootstrap/internal/userdata"
)

// Request describes one node.
type Request struct {
	// Spec is the node's KopsConfig. Its instanceGroup has been resolved by [Snapshot.Group].
	Spec bootstrapv1.KopsConfigSpec
	// FileContents holds, by path, the content of each file that has contentFrom.
	FileContents map[string][]byte
	// Host is for bare metal. Without it the machine must bring its own hostname and key.
	Host *Host
	// Agent is nil for a node without capkops-agent.
	Agent *Agent
	// AwaitPackages has a Pinned node register with [node.PackagesTaint]. Only the user data changes:
	// the taint is no part of what the node should be.
	AwaitPackages bool
}

// Host is a bare-metal machine's identity.
type Host struct {
	// Name becomes the hostname, and so the Node's name.
	Name string
	// PrivateKey is PEM, from [NewHostKey].
	PrivateKey []byte
}

// Agent says where a node gets capkops-agent, and whose plans that obeys.
type Agent struct {
	Binaries    []node.Artifact
	TrustedKeys []ed25519.PublicKey
}

const (
	reservedDir = "/etc/capkops"
	maxHostname = 64
	maxUnitName = 255
)

var (
	fileOwner = regexp.MustCompile(`^\w[-\w.]*(:\w[-\w.]*)?$`)
	fileMode  = regexp.MustCompile(`^[0-7]{3,4}$`)
	unitName  = regexp.MustCompile(`^\w[-\w.:@]*\.(service|socket|timer|path)$`)
)

func invalid(format string, args ...any) error {
	return problem.New(bootstrapv1.InvalidConfigReason, format, args...)
}

// checkSpec repeats those of the CRD's rules on which the script relies, since a spec may come from a file.
func checkSpec(spec bootstrapv1.KopsConfigSpec) error {
	return cmp.Or(
		checkChoice("configSource", spec.ConfigSource, bootstrapv1.ConfigSourcePinned, bootstrapv1.ConfigSourceServed),
		checkChoice("dockerConfig", spec.DockerConfig, bootstrapv1.DockerConfigEmbed, bootstrapv1.DockerConfigOmit),
		checkChoice("agent", spec.Agent, bootstrapv1.AgentInstall, bootstrapv1.AgentSkip),
		checkCommands("preNodeupCommands", spec.PreNodeupCommands),
		checkCommands("postNodeupCommands", spec.PostNodeupCommands),
	)
}

func checkChoice[T ~string](field string, value, one, other T) error {
	if value != "" && value != one && value != other {
		return invalid("spec.%s is %q: make it %s or %s", field, value, one, other)
	}
	return nil
}

func checkCommands(field string, commands []string) error {
	for i, command := range commands {
		if strings.ContainsRune(command, 0) {
			return invalid("spec.%s[%d] holds a NUL byte, which bash cannot run: put the data in a file", field, i)
		}
	}
	return nil
}

func checkTaints(taints []bootstrapv1.Taint) error {
	for i, taint := range taints {
		if faults := slices.Concat(validation.IsQualifiedName(taint.Key), validation.IsValidLabelValue(taint.Value)); len(faults) > 0 {
			return invalid("spec.taints[%d] has an invalid key or value: %s", i, faults[0])
		}
		if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, taint.Effect) {
			return invalid("spec.taints[%d].effect is %q: make it NoSchedule, PreferNoSchedule or NoExecute", i, taint.Effect)
		}
	}
	return nil
}

// files returns the spec's files with their defaults and contents.
func (r Request) files() ([]node.File, error) {
	var files []node.File
	paths := map[string]bool{}
	for i, given := range r.Spec.Files {
		file, why := r.file(given)
		if why == "" && paths[file.Path] {
			why = "an earlier file has the same path; keep one"
		}
		if why != "" {
			return nil, invalid("spec.files[%d] (%q) is invalid: %s", i, given.Path, why)
		}
		files, paths[file.Path] = append(files, file), true
	}
	return files, nil
}

func (r Request) file(given bootstrapv1.File) (file node.File, fault string) {
	file = node.File{Path: path.Clean(given.Path), Owner: cmp.Or(given.Owner, "root:root"), Content: []byte(given.Content)}
	mode, hasContent := cmp.Or(given.Mode, "0644"), true
	if given.ContentFrom != nil {
		mode = cmp.Or(given.Mode, "0600")
		file.Content, hasContent = r.FileContents[given.Path]
		file.Content = slices.Clone(file.Content)
	}
	switch {
	case !isPlainPath(given.Path):
		return file, `give an absolute path without "..", a trailing slash or control characters`
	case strings.HasPrefix(file.Path+"/", reservedDir+"/") || r.Host != nil && file.Path == userdata.HostKeyPath:
		return file, "capkops writes there itself; choose another path"
	case !fileOwner.MatchString(file.Owner):
		return file, "give the owner as user or user:group"
	case !fileMode.MatchString(mode):
		return file, `give the mode as three or four octal digits in quotes, such as "0644"`
	case given.ContentFrom != nil && given.Content != "":
		return file, "set content or contentFrom, not both"
	case !hasContent:
		return file, fmt.Sprintf("key %q of Secret %q was not supplied; supply it", given.ContentFrom.Secret.Key, given.ContentFrom.Secret.Name)
	}
	bits, _ := strconv.ParseUint(mode, 8, 32) // fileMode has matched.
	file.Mode = uint32(bits)
	return file, onChangeFault(given.OnChange)
}

func onChangeFault(asked bootstrapv1.FileOnChange) string {
	switch asked.Action {
	case bootstrapv1.FileActionReload, bootstrapv1.FileActionRestart:
		if !unitName.MatchString(asked.Unit) || len(asked.Unit) > maxUnitName {
			return "give onChange.unit as the whole name of a service, socket, timer or path, such as chrony.service"
		}
	case "", bootstrapv1.FileActionNone:
		if asked.Unit != "" {
			return "make onChange.action Reload or Restart, or leave onChange.unit out"
		}
	default:
		return "make onChange.action None, Reload or Restart"
	}
	return ""
}

func isPlainPath(file string) bool {
	return path.IsAbs(file) && !strings.HasSuffix(file, "/") && !strings.HasSuffix(file, "/.") &&
		!slices.Contains(strings.Split(file, "/"), "..") && !strings.ContainsFunc(file, unicode.IsControl)
}

// agent returns the agent to install, or nil.
func (r Request) agent() (*Agent, error) {
	if r.Agent == nil || len(r.Agent.Binaries) == 0 || r.Spec.Agent == bootstrapv1.AgentSkip {
		return nil, nil
	}
	for _, binary := range r.Agent.Binaries {
		if err := checkBinary("capkops-agent", binary.Architecture, binary.SHA256, binary.URLs); err != nil {
			return nil, err
		}
		if len(binary.URLs) == 0 {
			return nil, problem.New(bootstrapv1.InvalidSourceReason, "capkops-agent has no URL for %s: give one", binary.Architecture)
		}
	}
	return r.Agent, nil
}

func (h *Host) check(bareMetal bool) error {
	switch {
	case !bareMetal:
		return invalid("only a bare-metal machine has a host key: on a cloud, give no Host")
	case len(h.Name) > maxHostname || len(validation.IsDNS1123Subdomain(h.Name)) > 0:
		return invalid("%q cannot be a hostname: give the Machine a lower-case DNS name of at most %d characters", h.Name, maxHostname)
	case len(h.PrivateKey) == 0:
		return invalid("host %s has no key: make one with NewHostKey", h.Name)
	}
	return nil
}
