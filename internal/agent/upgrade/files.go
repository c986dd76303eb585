package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/fetch"
	"github.com/capkops/capkops/internal/agent/host"
)

func (u *upgrade) settings() node.AgentSettings {
	return node.AgentSettings{
		Format:        node.Format,
		TrustedKeys:   u.to.TrustedKeys,
		KopsVersion:   u.to.KopsVersion,
		Proxy:         proxyVariables(u.to.Environment),
		Files:         filePaths(u.to.Files),
		Configuration: u.to.Digest,
		NodeupPaths:   u.to.NodeupPaths,
	}
}

func (u *upgrade) writeSettings(context.Context) error {
	settings := u.settings()
	old, err := u.Settings()
	// With no key, the node could never be reached again. Those of an enrolled host are its pod's to change.
	if old.Enrolled || len(settings.TrustedKeys) == 0 {
		if err != nil {
			return err
		}
		settings.TrustedKeys, settings.Enrolled = old.TrustedKeys, old.Enrolled
	}
	return u.WriteSettings(settings)
}

func (u *upgrade) recordFiles(context.Context) error {
	settings, err := u.Settings()
	if err != nil {
		return err
	}
	return u.Baseline.RecordConfiguration(settings)
}

// check finds, while the node is still in service, what would make the upgrade fail later.
func (u *upgrade) check(context.Context) error {
	if err := u.checkConfiguration(); err != nil {
		return err
	}
	if len(forThisHost(u.to.Nodeup)) == 0 {
		return fmt.Errorf("it has no nodeup for %s", runtime.GOARCH)
	}
	return checkChange(u.change)
}

func (u *upgrade) checkConfiguration() (err error) {
	if u.from, err = u.Settings(); err != nil {
		return err
	}
	if len(u.to.BootConfig) == 0 || u.to.KubernetesVersion == "" {
		return errors.New("it lacks the boot configuration or the Kubernetes version")
	}
	for _, artifact := range forThisHost(slices.Concat(u.to.Nodeup, u.to.Agent, u.to.Assets)) {
		if len(artifact.URLs) == 0 || !fetch.ValidDigest(artifact) {
			return fmt.Errorf("the artifact %q needs a URL and a SHA-256 in lower-case hex", artifact.URLs)
		}
	}
	for _, v := range u.to.Environment {
		if !variableName.MatchString(v.Name) || strings.ContainsAny(v.Value, "\n\x00") {
			return fmt.Errorf("the variable %q cannot be written to an environment file", v.Name)
		}
	}
	for _, file := range u.to.Files {
		if err := u.checkFile(file); err != nil {
			return fmt.Errorf("the file %q: %w", file.Path, err)
		}
	}
	return nil
}

func inStateDir(path string) bool {
	return strings.HasPrefix(filepath.Clean(path)+"/", host.StateDir+"/")
}

func (u *upgrade) checkFile(file node.File) error {
	if !filepath.IsAbs(file.Path) {
		return errors.New("its path must be absolute")
	}
	if inStateDir(file.Path) {
		return fmt.Errorf("%s belongs to the agent", host.StateDir)
	}
	if info, err := os.Stat(u.Host.Path(file.Path)); err == nil && info.IsDir() {
		return errors.New("it is a directory on this node")
	}
	_, err := attributesFor(file)
	return err
}

// attributesFor reads the owner as chown does. What it leaves out is the agent's own, which is root.
func attributesFor(file node.File) (host.Attributes, error) {
	attributes := host.Mode(file.Mode)
	owner, group, _ := strings.Cut(file.Owner, ":")
	if found, err := user.Lookup(owner); err == nil {
		owner = found.Uid
	}
	if found, err := user.LookupGroup(group); err == nil {
		group = found.Gid
	}
	uid, ownerErr := strconv.Atoi(cmp.Or(owner, strconv.Itoa(attributes.UID)))
	gid, groupErr := strconv.Atoi(cmp.Or(group, strconv.Itoa(attributes.GID)))
	if ownerErr != nil || groupErr != nil {
		return attributes, fmt.Errorf("its owner %q does not exist on this node", file.Owner)
	}
	attributes.UID, attributes.GID = uid, gid
	return attributes, nil
}

// bootConfig is as kOps's script writes it.
func (u *upgrade) bootConfig() node.File {
	return node.File{Path: u.Host.BootConfig(), Mode: 0o644, Content: slices.Concat(u.to.BootConfig, []byte("\n"))}
}

// dropped returns the paths of the files that the host has and the configuration has not.
func (u *upgrade) dropped() []string {
	kept := filePaths(u.to.Files)
	return slices.DeleteFunc(slices.Concat(u.from.Files, u.change.RemovePaths), func(path string) bool { return slices.Contains(kept, path) })
}

// differing returns those of the files that the host does not have as they are.
func (u *upgrade) differing(files []node.File) []node.File {
	return slices.DeleteFunc(slices.Clone(files), func(file node.File) bool {
		attributes, err := attributesFor(file)
		return err == nil && u.Host.Has(file.Path, file.Content, attributes)
	})
}

// replaceFiles removes the dropped files, and writes those of the given ones that differ.
func (u *upgrade) replaceFiles(files []node.File) error {
	if err := errors.Join(u.Host.RemoveFiles(u.dropped()...), u.removeEmptyRegistries()); err != nil {
		return err
	}
	for _, file := range files {
		attributes, err := attributesFor(file)
		if err != nil {
			return err
		}
		// User data writes through a symbolic link, so an upgrade does too.
		if _, err := u.Host.Ensure(u.Host.Resolve(file.Path), file.Content, attributes); err != nil {
			return err
		}
	}
	return nil
}

// installFiles does what user data does before it runs nodeup.
func (u *upgrade) installFiles(ctx context.Context) error {
	environment := node.File{Path: host.NodeupEnvironment, Mode: 0o600, Content: environmentFile(u.to.Environment)}
	if err := u.replaceFiles(slices.Concat(u.to.Files, []node.File{u.bootConfig(), environment})); err != nil {
		return err
	}
	if err := errors.Join(u.installProxy(), u.installStaged()); err != nil {
		return err
	}
	// The files may be units or drop-ins, and nodeup reloads only for its own.
	return u.Host.Systemctl(ctx, "daemon-reload")
}

// sysctlsChanged leaves out nodeup's own file, for which nodeup loads them all.
func (u *upgrade) sysctlsChanged() (bool, error) {
	old, _ := u.Settings() // The check of the configuration reports an error.
	return u.Saved().Changed(slices.DeleteFunc(slices.Concat(old.Files, filePaths(u.to.Files), u.to.NodeupPaths, u.change.RemovePaths), func(path string) bool {
		return path != "/etc/sysctl.conf" && filepath.Base(filepath.Dir(path)) != "sysctl.d"
	})...)
}

// refreshSysctls loads the user's, which on a new node nodeup loads along with its own.
func (u *upgrade) refreshSysctls(ctx context.Context) error {
	if changed, err := u.sysctlsChanged(); err != nil || !changed {
		return err
	}
	return u.loadSysctls(ctx)
}

func (u *upgrade) loadSysctls(ctx context.Context) error {
	out, err := u.Host.Run(ctx, host.Command{Path: "sysctl", Args: []string{"--system"}})
	if err != nil {
		return fmt.Errorf("%w: %s", err, host.ErrorLine(out.Stderr))
	}
	return nil
}

// removeEmptyRegistries is needed because a registry's directory, even if empty, hides the mirrors for all registries.
func (u *upgrade) removeEmptyRegistries() error {
	return u.Host.RemoveEmptyDirs(slices.DeleteFunc(u.Host.Glob("/etc/containerd/certs.d/*"), func(dir string) bool {
		return u.Host.Exists(dir + "/hosts.toml")
	})...)
}

// installProxy keeps the lines current that kOps's script adds to /etc/environment, for containerd and nodeup.
func (u *upgrade) installProxy() error {
	old, err := u.Host.Read(host.SystemEnvironment)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	content := replaceVariables(string(old), u.from.Proxy, proxyVariables(u.to.Environment))
	if content == string(old) {
		return nil
	}
	_, err = u.Host.Ensure(host.SystemEnvironment, []byte(content), host.Mode(0o644))
	return err
}
