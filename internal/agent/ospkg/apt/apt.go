// Package apt drives apt and dpkg.
package apt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/ospkg"
)

const (
	dir        = ospkg.CacheDir + "/apt"
	listsDir   = dir + "/lists"
	configPath = dir + "/apt.conf"
	statusPath = "/var/lib/dpkg/status"
)

// The hooks would tell the host's other tools that the system's lists are fresh. Only a file can clear them.
// Nobody is there to confirm a repository's new label. A new codename is another release, and stays an error.
const refreshConfig = `#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
APT::Update::Error-Mode "any";
APT::Get::List-Cleanup "true";
Acquire::AllowReleaseInfoChange { Origin "true"; Label "true"; Suite "true"; };
`

// Manager implements ospkg.Manager.
type Manager struct{ ospkg.Host }

// Present reports whether the host's packages are apt's.
func Present(disk host.Disk) bool { return disk.Exists("/usr/bin/apt-get") && disk.Exists(statusPath) }

// Name implements ospkg.Manager.
func (Manager) Name() string { return "apt" }

// DatabaseStamp implements ospkg.Manager.
func (m Manager) DatabaseStamp() string { return m.Stamp(statusPath, "/var/lib/dpkg/updates/[0-9]*") }

// SourcesStamp implements ospkg.Manager. It also changes when the system's own lists show news.
func (m Manager) SourcesStamp() string {
	return m.Stamp("/etc/apt/sources.list", "/etc/apt/sources.list.d/*", "/etc/apt/preferences", "/etc/apt/preferences.d/*", "/var/lib/apt/lists/*Release")
}

// LockHolder implements ospkg.Manager.
func (m Manager) LockHolder() string {
	return m.Locker("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")
}

// command runs on the host's configuration and the agent's own directories.
func (m Manager) command(name string, args ...string) host.Command {
	return host.Command{Path: name, Args: append([]string{
		"-q",
		"-o", "Dir::State::Lists=" + m.Path(listsDir),
		// This cache includes dpkg's database, and apt misses a change that keeps its size and its time in whole seconds.
		"-o", "Dir::Cache::pkgcache=",
		"-o", "Dir::Cache::srcpkgcache=" + m.Path(dir+"/srcpkgcache.bin"),
		"-o", "Dir::Cache::archives=" + m.Path(ospkg.DownloadDir),
		"-o", "Acquire::Languages=none",
		// Otherwise an update brings along all that is built from the same source, needed or not.
		"-o", "APT::Get::Upgrade-By-Source-Package=false",
	}, args...)}
}

// makeDir leaves the way open for the user _apt, who downloads.
func (m Manager) makeDir(path string) error {
	return errors.Join(m.MakeDir(ospkg.CacheDir, 0o755), m.MakeDir(path, 0o755), m.MakeDir(path+"/partial", 0o700))
}

// Refresh implements ospkg.Manager.
func (m Manager) Refresh(ctx context.Context) error {
	if err := errors.Join(m.MakeDir(dir, 0o755), m.makeDir(listsDir)); err != nil {
		return err
	}
	if _, err := m.Ensure(configPath, []byte(refreshConfig), host.Mode(0o644)); err != nil {
		return err
	}
	out, err := m.Command(ctx, m.command("apt-get", "-c", m.Path(configPath), "update"), nil)
	// An apt that is too old for Error-Mode only warns.
	if err == nil && strings.Contains(out.Stderr, "W: Failed to fetch") {
		return ospkg.Explain(errors.New("apt-get update is incomplete"), out)
	}
	return err
}

// Ubuntu's ESM suites end in -security too.
var (
	securityHeader  = regexp.MustCompile(`(?m)^(Label: Debian-Security|(Suite|Codename): \S+-security)$`)
	securityRelease = regexp.MustCompile(`[ ,](l=Debian-Security|[an]=[^,]+-security)(,|$)`)
)

// HasSecuritySource implements ospkg.Manager. It reads the Release files, since apt does not list a source with no packages.
func (m Manager) HasSecuritySource() bool {
	return slices.ContainsFunc(m.Glob(listsDir+"/*Release"), func(path string) bool {
		file, err := os.Open(m.Path(path))
		if err != nil {
			return false
		}
		defer func() { _ = file.Close() }()
		head, _ := io.ReadAll(io.LimitReader(file, 8<<10))
		return securityHeader.Match(head)
	})
}

// entry is a package in dpkg's database.
type entry struct {
	ospkg.Package
	held, unfinished, needsUnpacking bool
}

func (m Manager) entries(ctx context.Context) ([]entry, error) {
	out, err := m.Command(ctx, host.Command{Path: "dpkg", Args: []string{"--print-architecture"}}, nil)
	if err != nil {
		return nil, err
	}
	native := strings.TrimSpace(out.Stdout)
	var entries []entry
	query := host.Command{Path: "dpkg-query", Args: []string{"--show", `--showformat=${Package} ${Architecture} ${Version} ${Status}\n`}}
	_, err = m.Command(ctx, query, func(line string) {
		f := strings.Fields(line)
		if len(f) != 6 || f[5] == "not-installed" || f[5] == "config-files" {
			return
		}
		e := entry{Package: ospkg.Package{Name: f[0], Version: f[2]}, held: f[3] == "hold", needsUnpacking: f[4] != "ok" || f[5] == "half-installed"}
		e.unfinished = e.needsUnpacking || f[5] != "installed"
		if f[1] != native && f[1] != "all" {
			e.Name += ":" + f[1]
		}
		entries = append(entries, e)
	})
	if err != nil {
		return nil, fmt.Errorf("reading dpkg's database: %w", err)
	}
	return entries, nil
}

// Database implements ospkg.Manager.
func (m Manager) Database(ctx context.Context) (ospkg.Database, error) {
	entries, err := m.entries(ctx)
	return database(entries), err
}

func database(entries []entry) ospkg.Database {
	db := ospkg.Database{}
	for _, e := range entries {
		db[e.Name] = ospkg.Installed{Version: e.Version, Unfinished: e.unfinished}
	}
	return db
}

// Owners implements ospkg.Manager.
func (m Manager) Owners(ctx context.Context, paths []string) ([]string, error) {
	args := []string{"--search", "--"}
	for _, path := range paths {
		args = append(args, host.Literal(path))
	}
	var owners []string
	_, err := m.Command(ctx, host.Command{Path: "dpkg-query", Args: args}, func(line string) {
		if names, _, found := strings.Cut(line, ": /"); found && !strings.Contains(names, "diversion ") {
			for name := range strings.SplitSeq(names, ", ") {
				name, _, _ = strings.Cut(name, ":")
				owners = append(owners, name)
			}
		}
	})
	if ospkg.ExitedWith(err, 1) { // Some file has no owner.
		err = nil
	}
	return owners, err
}
