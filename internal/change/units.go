package change

import (
	"fmt"
	"path"
	"slices"
	"strings"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
)

// nodeUnits are those that a node in service must keep running, or must not run.
var nodeUnits = []string{"kubelet", "containerd", "kops-configuration", "capkops-agent"}

func onChange(files []bootstrapv1.File, file string) bootstrapv1.FileOnChange {
	if i := slices.IndexFunc(files, func(f bootstrapv1.File) bool { return path.Clean(f.Path) == file }); i >= 0 {
		return files[i].OnChange
	}
	return bootstrapv1.FileOnChange{}
}

// Units says what a KopsConfig's files ask for when those at the given paths change. A restart makes a reload needless.
func Units(files []bootstrapv1.File, changed []string) node.UnitActions {
	units := map[bootstrapv1.FileAction][]string{}
	for _, file := range changed {
		asked := onChange(files, file)
		units[asked.Action] = append(units[asked.Action], asked.Unit)
	}
	restart := units[bootstrapv1.FileActionRestart]
	return node.UnitActions{Reload: without(units[bootstrapv1.FileActionReload], restart), Restart: without(restart, nil)}
}

// FilesNeedDrain says why the files at the given paths cannot change while the node is in service, or nothing.
func FilesNeedDrain(files []bootstrapv1.File, changed []string) string {
	for _, file := range changed {
		switch asked := onChange(files, file); {
		case asked.Action == "":
			return file + " changes and has no onChange"
		case slices.Contains(nodeUnits, strings.TrimSuffix(asked.Unit, path.Ext(asked.Unit))):
			return fmt.Sprintf("%s changes, and its onChange names %s", file, asked.Unit)
		}
	}
	return ""
}
