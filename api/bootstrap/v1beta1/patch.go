package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
)

// MaintenancePatchSettings says which updates of the operating system a patch installs.
type MaintenancePatchSettings struct {
	// updates says which updates to install. Security, the default, installs those that the distribution marks as security
	// updates, and their dependencies. All installs every update.
	// +optional
	// +kubebuilder:validation:Enum=Security;All
	Updates node.Updates `json:"updates,omitempty"`

	// hold names packages of the operating system that a patch must not update. A * matches any text, as in nvidia-*.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=128
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9*][A-Za-z0-9*._+-]*$`
	Hold []string `json:"hold,omitempty"`
}

// PatchRun is a patch in progress, with what its agent has reported.
type PatchRun struct {
	// Selection is a digest of the updates and the holds that it began with.
	Selection string `json:"selection,omitempty"`
	// NothingToInstall says that the run needs no drain. The other fields are as in node.PatchReport.
	NothingToInstall bool   `json:"nothingToInstall,omitempty"`
	Held             int32  `json:"held,omitempty"`
	Untried          int32  `json:"untried,omitempty"`
	Unavailable      string `json:"unavailable,omitempty"`
	Reboots          bool   `json:"reboots,omitempty"`
	// Remark is the reason in a report of success: which updates were left out, and why.
	Remark string `json:"remark,omitempty"`
}

// PatchRecord is what one patch has installed, even if it then failed. Only an authenticated report changes it.
type PatchRecord struct {
	RunID   string             `json:"runID"`
	Request MaintenanceRequest `json:"request"`
	Updates []node.OSUpdate    `json:"updates"`
}

// RequiredReboot is a reboot that the operating system had asked for.
type RequiredReboot struct {
	// Cause is as in node.OSStatus.
	Cause string      `json:"cause"`
	Time  metav1.Time `json:"time"`
}
