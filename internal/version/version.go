// Package version holds what the linker tells a build about itself.
package version

import "github.com/capkops/capkops/api/node"

// Version is the release that this program belongs to.
var Version = "dev"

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
