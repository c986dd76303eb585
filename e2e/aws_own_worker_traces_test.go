//go:build e2e

package e2e

import (
	"slices"
	"strings"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// cloudState holds the digest of each object in the store, and the ID of each of the cluster's instances.
type cloudState struct {
	Store     map[string]string
	Instances []string
}

func (w ownWorker) cloudState(g Gomega) cloudState {
	store, err := w.kops.StoreDigests(w.t.Context())
	g.Expect(store, err).To(HaveKey(w.kops.Name + "/config"))
	instances, err := lab.Instances(w.t.Context(), lab.Filter("tag:KubernetesCluster", w.kops.Name))
	g.Expect(err).NotTo(HaveOccurred())
	state := cloudState{Store: store}
	for _, instance := range instances {
		state.Instances = append(state.Instances, *instance.InstanceId)
	}
	slices.Sort(state.Instances)
	g.Expect(state.Instances).To(ContainElement(w.host))
	return state
}

// watchForDisturbance returns a check that the Node has since stayed in service, and that the host
// has the same boot and the same processes for its kubelet, its containerd and the resident pod.
func (w ownWorker) watchForDisturbance() func() {
	g := NewWithT(w.t)
	processes := func() string {
		container := strings.TrimPrefix(w.waitForPods(resident, 1)[0].Status.ContainerStatuses[0].ContainerID, "containerd://")
		// The 22nd field is the start time, which tells a process from a later one with its ID.
		return w.run(g, w.host, `cat /proc/sys/kernel/random/boot_id
			pod=$(ctr --namespace=k8s.io tasks list | grep '`+container+`.*RUNNING' | awk '{print $2}')
			for pid in $(systemctl show -P MainPID kubelet containerd) $pod; do cut -d' ' -f1,2,22 /proc/$pid/stat; done`)
	}
	before, uid := processes(), string(w.node(g, w.host).UID)
	states := watchNodes(w.t, func(n *corev1.Node) string { return string(n.UID) + " " + serviceState(n) })
	return func() {
		w.t.Helper()
		g.Expect(processes()).To(Equal(before))
		g.Expect(states()).To(HaveKeyWithValue(w.host, []string{uid + " Ready"}))
	}
}

// listPaths is sorted, and leaves out workingState but for capkops's own.
func (w ownWorker) listPaths(g Gomega) []string {
	script := "find /"
	for _, path := range workingState {
		if !strings.Contains(path, "capkops") {
			script += " -path " + path + " -prune -o"
		}
	}
	paths := strings.Split(strings.TrimSpace(w.run(g, w.host, script+" -print")), "\n")
	slices.Sort(paths)
	return paths
}

// traces lists what names capkops on the host and its Node. It leaves out the text of logs, and what the kubelet
// collects in its own time: the logs of deleted pods, and the agent's image.
func (w ownWorker) traces(g Gomega) []string {
	// The brackets keep the script from finding itself.
	found := slices.Collect(strings.Lines(w.run(g, w.host, `name='capkop[s]'
		find / -ignore_readdir_race -regextype egrep -regex '/proc|/var/lib/containerd|/var/log/(pods|containers)' -prune -o -iname "*$name*" -printf 'path %p\n'
		matching() { grep "$@" || [[ $? == 1 ]]; }
		matching -rIil -D skip "$name" /etc /home /opt /root /srv /usr/local /usr/lib/systemd /run/systemd /var/cache /var/lib --exclude-dir=containerd | sed 's/^/text /'
		{ systemctl list-units --all --plain; systemctl list-unit-files; } | matching -i "$name" | sed 's/^/unit /'
		{ cat /proc/[0-9]*/comm 2>/dev/null || true; } | matching -i "$name" | sed 's/^/process /'`)))
	n := w.node(g, w.host)
	for kind, entries := range map[string]map[string]string{"annotation": n.Annotations, "label": n.Labels} {
		for key, value := range entries {
			if strings.Contains(key+value, "capkops") || strings.HasPrefix(key, node.Prefix) {
				found = append(found, kind+" "+key)
			}
		}
	}
	for _, taint := range n.Spec.Taints {
		found = append(found, "taint "+taint.Key)
	}
	return found
}
