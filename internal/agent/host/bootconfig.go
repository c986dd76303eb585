package host

import (
	"fmt"

	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/yamlinput"
)

// BootConfiguration is what the agent reads of nodeup's boot configuration.
type BootConfiguration struct {
	ClusterName       string
	ConfigBase        string
	ConfigServer      struct{ CACertificates string }
	InstanceGroupName string
	InstanceGroupRole string
	NodeupConfigHash  string
}

// ReadBootConfig reads the file at BootConfig.
func (d Disk) ReadBootConfig() (BootConfiguration, error) {
	var boot BootConfiguration
	content, err := d.Read(d.BootConfig())
	if err != nil {
		return boot, err
	}
	// The parser's error may quote the file.
	if yamlinput.Unmarshal(content, &boot) != nil {
		return BootConfiguration{}, fmt.Errorf("%s is not a boot configuration of nodeup", d.BootConfig())
	}
	return boot, nil
}

// IsControlPlane reports whether the host has any role but a worker's. capkops never runs nodeup there.
func (d Disk) IsControlPlane() bool {
	if boot, _ := d.ReadBootConfig(); boot.InstanceGroupRole != "" {
		return boot.InstanceGroupRole != "Node"
	}
	// A damaged file must not turn the host into a worker.
	return d.Exists(d.ManifestDir() + "/kube-apiserver.manifest")
}

// CopiedManifests are those of the static pods that a control-plane host's nodeup copies from the state store at each boot.
func (d Disk) CopiedManifests() []string {
	if !d.IsControlPlane() {
		return nil
	}
	return d.Glob(protocol.EtcdManifestPrefix+"*.manifest", "/etc/kubernetes/manifests/kops-channels.manifest")
}
