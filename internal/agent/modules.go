package agent

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/internal/agent/host"
)

// nodeupModules returns those that are loaded among the kernel modules that nodeup may load. Nothing
// else loads them at boot, and a Served node's nodeup ends before it does if the Node is Ready by then.
func nodeupModules(disk host.Disk) []string {
	return slices.DeleteFunc([]string{"br_netfilter", "nfnetlink_queue", "nf_tables", "nf_conntrack", "ip_set"},
		func(name string) bool { return !disk.Exists("/sys/module/" + name) })
}

func loadModules(ctx context.Context, h host.Host, names []string) {
	for _, name := range names {
		if _, err := h.Run(ctx, host.Command{Path: "modprobe", Args: []string{name}}); err != nil {
			klog.ErrorS(err, "Cannot load a kernel module", "name", name)
		}
	}
}
