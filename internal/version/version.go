// Package version holds what the linker and the go command tell a build about itself.
package version

import (
	"runtime/debug"

	"github.com/capkops/capkops/api/node"
)

const module = "github.com/capkops/capkops"

// Version is the release that this program belongs to. It is only reported: no URL or image is derived from it.
var Version string

func init() {
	if Version == "" {
		Version = ofModule(debug.ReadBuildInfo())
	}
}

// ofModule returns the version that go install records. A program that imports capkops has a version of its own there.
func ofModule(build *debug.BuildInfo, ok bool) string {
	if !ok || build.Main.Path != module || build.Main.Version == "" || build.Main.Version == "(devel)" {
		return "dev"
	}
	return build.Main.Version
}

// Where that release's agent is published, and its digests. They are empty outside a release.
var AgentBaseURL, AgentSHA256AMD64, AgentSHA256ARM64 string

// AgentImage is the image with which that release enrolls nodes. It is empty outside a release.
var AgentImage string

// Agent returns the agent binaries of this release.
func Agent() []node.Artifact {
	var binaries []node.Artifact
	for _, binary := range []node.Artifact{
		{Architecture: "amd64", SHA256: AgentSHA256AMD64},
		{Architecture: "arm64", SHA256: AgentSHA256ARM64},
	} {
		if AgentBaseURL != "" && binary.SHA256 != "" {
			binary.URLs = []string{AgentBaseURL + "/capkops-agent-linux-" + binary.Architecture}
			binaries = append(binaries, binary)
		}
	}
	return binaries
}
