package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/fetch"
	"github.com/capkops/capkops/internal/agent/host"
)

var (
	cachedPattern = regexp.MustCompile(`^(?:sha256:)?([0-9a-f]{64})_`)
	unsafeInName  = regexp.MustCompile(`[^A-Za-z0-9_-]`)
)

func forThisHost(artifacts []node.Artifact) []node.Artifact {
	return slices.DeleteFunc(slices.Clone(artifacts), func(a node.Artifact) bool { return a.Architecture != runtime.GOARCH })
}

// cacheNames are where nodeup looks for an artifact: the first if it is an asset, the second if an image.
func cacheNames(artifact node.Artifact) []string {
	name := unsafeInName.ReplaceAllString(path.Base(artifact.URLs[0]), "_")
	name = artifact.SHA256 + "_" + name[max(0, len(name)-200):]
	return []string{host.NodeupCache + "/sha256:" + name, host.NodeupCache + "/" + name}
}

func (u *upgrade) download(ctx context.Context, artifact node.Artifact) error {
	fetcher := u.Fetcher(proxyVariables(u.to.Environment))
	err := fetcher.Fetch(ctx, artifact, fetch.StagedPath(artifact), u.Host.Glob(host.NodeupCache+"/*"+artifact.SHA256+"_*"))
	if errors.Is(err, fetch.ErrNoHTTPMirror) {
		return fmt.Errorf("%w: add such a mirror, or copy the file to %s on the node, or replace the Machine", err, cacheNames(artifact)[0])
	}
	return err
}

func (u *upgrade) stageAssets(ctx context.Context) error {
	for _, asset := range forThisHost(u.to.Assets) {
		if err := u.download(ctx, asset); err != nil {
			return err
		}
	}
	return nil
}

func (u *upgrade) stageNodeup(ctx context.Context) error {
	err := u.stageBinary(ctx, forThisHost(u.to.Nodeup)[0], u.Host.StagedNodeup(), "--help", "nodeup version")
	if errors.Is(err, fetch.ErrNoHTTPMirror) && u.from.KopsVersion == u.to.KopsVersion {
		return u.Host.Link(u.Host.Nodeup(), u.Host.StagedNodeup())
	}
	return err
}

func (u *upgrade) stageAgent(ctx context.Context) error {
	agents := forThisHost(u.to.Agent)
	if u.from.Enrolled || len(agents) == 0 || agents[0].SHA256 == u.Self {
		return nil
	}
	if err := u.stageBinary(ctx, agents[0], u.Host.StagedAgent(), "version", "capkops-agent"); err != nil {
		return err
	}
	// A compressed download has another digest than the same binary.
	digest, err := u.Host.Digest(u.Host.StagedAgent())
	if err != nil || digest != u.Self {
		return err
	}
	return u.Host.Remove(u.Host.StagedAgent())
}

// stageSelf restarts the agent, if a file asks for that, by handing over to the same binary.
func (u *upgrade) stageSelf(context.Context) error {
	if !slices.Contains(u.requested, host.AgentUnit) || u.Host.Exists(u.Host.StagedAgent()) {
		return nil
	}
	return u.Host.Link(u.Host.Agent(), u.Host.StagedAgent())
}

// stageBinary puts a binary at target, and sees that it answers an argument as it should.
func (u *upgrade) stageBinary(ctx context.Context, artifact node.Artifact, target, argument, answer string) error {
	if !u.Host.Exists(target) {
		if err := u.download(ctx, artifact); err != nil {
			return err
		}
		if err := u.unpack(ctx, artifact, target); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, u.Timing.Stall)
	defer cancel()
	out, err := u.Host.Run(ctx, host.Command{Path: u.Host.Path(target), Args: []string{argument}})
	if err == nil && !strings.HasPrefix(out.Stdout, answer) {
		err = fmt.Errorf("it does not print %q", answer)
	}
	if err != nil {
		return fmt.Errorf("%s has the right digest but does not run here: %w", artifact.URLs[0], err)
	}
	return nil
}

func (u *upgrade) unpack(ctx context.Context, artifact node.Artifact, target string) error {
	if !artifact.XZ {
		return u.Host.Copy(fetch.StagedPath(artifact), target, host.Mode(0o755))
	}
	return u.Host.Fill(target, host.Mode(0o755), func(w io.Writer) error {
		// kOps's own script needs the same binary.
		out, err := u.Host.Run(ctx, host.Command{Path: "xz", Args: []string{"--decompress", "--stdout", u.Host.Path(fetch.StagedPath(artifact))}, Stdout: w})
		if err != nil {
			return fmt.Errorf("%w: %s", err, out.Stderr)
		}
		return nil
	})
}

// installStaged puts nodeup and its assets where they are used.
func (u *upgrade) installStaged() error {
	for _, asset := range forThisHost(u.to.Assets) {
		for _, name := range cacheNames(asset) {
			if err := u.Host.Link(fetch.StagedPath(asset), name); err != nil {
				return err
			}
		}
	}
	return u.Host.Link(u.Host.StagedNodeup(), u.Host.Nodeup())
}

// removeOldBinaries removes those that an earlier containerd's archive had and this one's lacks.
func (u *upgrade) removeOldBinaries(context.Context) error {
	var old, current []string
	for _, file := range u.Host.Glob(host.NodeupCache + "/extracted/*/bin/containerd*") {
		if installed := "/usr/bin/" + path.Base(file); u.isOutdated(path.Dir(path.Dir(file))) {
			old = append(old, installed)
		} else {
			current = append(current, installed)
		}
	}
	// nodeup may unpack an archive and leave containerd to the operating system.
	if len(current) == 0 || !u.Host.Exists(host.ContainerdLicense) {
		return nil
	}
	return u.Host.RemoveFiles(slices.DeleteFunc(old, func(file string) bool { return slices.Contains(current, file) })...)
}

// isOutdated reports whether an entry of nodeup's cache is for an asset that the configuration lacks.
func (u *upgrade) isOutdated(entry string) bool {
	match := cachedPattern.FindStringSubmatch(path.Base(entry))
	return match != nil && !slices.ContainsFunc(u.to.Assets, func(a node.Artifact) bool { return a.SHA256 == match[1] })
}

// pruneCache removes what earlier versions needed. kOps replaces nodes, so nodeup never does.
func (u *upgrade) pruneCache(context.Context) error {
	if len(u.to.Assets) == 0 {
		return nil
	}
	return u.Host.Remove(slices.DeleteFunc(u.Host.Glob(host.NodeupCache+"/*", host.NodeupCache+"/extracted/*"), func(file string) bool {
		return !u.isOutdated(file)
	})...)
}
