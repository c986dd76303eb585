package gce

import (
	"regexp"
	"sync"
)

// What GCE demands of an instance, for the generator and the check alike.

const (
	terminate = "Terminate"

	noIPv6         = "the cluster's pods take their addresses from the instance's IPv6 range, and the GCP provider cannot give an instance one"
	noCloudInit    = "the image has no cloud-init, and the GCP provider passes the user data in no other way, so the instance would boot and do nothing"
	maybeCloudInit = "the cluster has useStartupScript, and the GCP provider passes the user data only to cloud-init"
	useCloudInit   = "use an image that runs cloud-init, such as Ubuntu's"
	labelRule      = "keep to lower-case letters, digits, _ and -, with at most 63 in its key and its value, and a letter first"
)

var (
	// builtInGPUs matches the machine types that cannot be migrated live.
	builtInGPUs = regexp.MustCompile(`^(a2|a3|a4|a4x|g2|g4)-`)

	// These go by the project that publishes an image. Of any other nothing is known.
	withoutCloudInit = regexp.MustCompile(`(^|/)projects/(debian|rhel|rhel-sap|rocky-linux|rocky-linux-accelerator|centos|almalinux)-cloud/`)
	withCloudInit    = regexp.MustCompile(`(^|/)projects/(ubuntu-os-cloud|ubuntu-os-pro-cloud|cos-cloud|kinvolk-public)/`)

	// These two take 3 MiB, so they are compiled only if they are used.
	labelKey   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\p{Ll}\p{Lo}][-_\p{Ll}\p{Lo}\p{N}]{0,62}$`) })
	labelValue = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[-_\p{Ll}\p{Lo}\p{N}]{0,63}$`) })
)

func validLabel(key, value string) bool {
	return labelKey().MatchString(key) && labelValue().MatchString(value)
}
