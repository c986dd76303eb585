// Package version holds what the linker tells a build about itself.
package version

// Version is the release that this program belongs to.
var Version = "dev"
