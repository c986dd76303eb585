//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/e2e/internal/lab"
)

// workingState is what the kernel and the host's daemons keep for themselves. All else on the disk is compared.
var workingState = []string{
	"/dev", "/proc", "/run", "/sys", "/tmp", "/var/tmp", "/var/cache", "/var/log",
	"/var/lib/cloud", "/var/lib/cni", "/var/lib/containerd", "/var/lib/logrotate", "/var/lib/systemd",
	"/var/lib/kubelet/pods", "/var/lib/kubelet/actuated_pods_state", "/var/lib/kubelet/allocated_pods_state",
	"/var/lib/kubelet/dra_manager_state", "/var/lib/kubelet/graceful_node_shutdown_state",
	"/var/lib/capkops/journal.json", "/var/lib/capkops/baseline",
}

// identity is all that may differ between two nodes, beside the name and the address of each.
var identity = []struct {
	// fact matches a whole key of a description. If lines is set, only the lines that it matches may differ.
	fact, lines string
	reason      string
}{
	{fact: `/etc/machine-id`, lines: `^[0-9a-f]{32}$`, reason: "systemd's name for the host"},
	{fact: `/etc/kubernetes/kops/pki/machine/private.pem`, lines: base64Line, reason: "the key with which the host proves who it is"},
	{fact: `/srv/kubernetes/kubelet-server\.(crt|key)`, lines: base64Line, reason: "the kubelet's serving certificate"},
	{fact: `/var/lib/(kubelet|kube-proxy)/kubeconfig`, lines: `client-(certificate|key)-data: .*`, reason: "the node's client certificates"},
	{fact: `/etc/capkops/first-boot`, reason: "the record of this node's first boot"},
}

const base64Line = `^[A-Za-z0-9+/=]+$`

// description holds the facts about a node. The key of a file is its path.
type description map[string]string

func (c *cluster) describe(g Gomega, name string) description {
	files, err := lab.Host(name).Files(c.t.Context(), workingState)
	g.Expect(err).NotTo(HaveOccurred())
	d, n := description(files), c.node(g, name)
	c.describeUnits(g, d, name)
	c.describeProcesses(g, d, name)
	describeNode(d, n)
	c.describePods(g, d, name)

	anonymous := strings.NewReplacer(name, "NAME", n.Status.Addresses[0].Address, "ADDRESS")
	for key, value := range d {
		d[key] = anonymous.Replace(value)
	}
	for _, allowed := range identity {
		d.blank(g, allowed.fact, allowed.lines)
	}
	return d
}

func (d description) blank(g Gomega, fact, lines string) {
	keys, found := regexp.MustCompile("^"+fact+"$"), false
	for key, value := range d {
		if !keys.MatchString(key) {
			continue
		}
		found = true
		if d[key], _, _ = strings.Cut(value, "\n"); lines != "" {
			d[key] = regexp.MustCompile("(?m)"+lines+"\n").ReplaceAllString(value, "")
		}
	}
	g.Expect(found).To(BeTrue(), "the node has no %s, so that needs no exception", fact)
}

func (c *cluster) describeUnits(g Gomega, d description, name string) {
	for line := range strings.Lines(c.run(g, name, "systemctl list-unit-files --no-legend --type=service,timer,socket,path")) {
		fields := strings.Fields(line)
		d["unit file "+fields[0]] = fields[1]
	}
	for line := range strings.Lines(c.run(g, name, "systemctl list-units --plain --no-legend --type=service,timer,socket,path")) {
		fields := strings.Fields(line)
		d["unit "+fields[0]] = strings.Join(fields[1:4], " ")
	}
	// systemd runs these only at the first boot of an image.
	for _, unit := range []string{"ldconfig", "systemd-journal-catalog-update", "systemd-sysusers", "systemd-update-done"} {
		delete(d, "unit "+unit+".service")
	}
}

// describeProcesses looks at what runs, which need not be what is on the disk.
func (c *cluster) describeProcesses(g Gomega, d description, name string) {
	for _, unit := range []string{"kubelet", "containerd", "capkops-agent", changedDaemon} {
		d["process "+unit] = c.run(g, name, fmt.Sprintf(
			`systemctl show -p NeedDaemonReload %[1]s; cd /proc/$(systemctl show -P MainPID %[1]s); cksum <exe; tr '\0' '\n' <cmdline`, unit))
	}
	var configuration any
	g.Expect(json.Unmarshal([]byte(c.kubectl(g, "get", "--raw=/api/v1/nodes/"+name+"/proxy/configz")), &configuration)).To(Succeed())
	d["the kubelet's effective configuration"] = indented(g, configuration)
}

func describeNode(d description, n *corev1.Node) {
	d["kubelet version"], d["runtime version"] = n.Status.NodeInfo.KubeletVersion, n.Status.NodeInfo.ContainerRuntimeVersion
	d["unschedulable"] = fmt.Sprint(n.Spec.Unschedulable)
	for _, resource := range []corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory} {
		quantity := n.Status.Allocatable[resource]
		d["allocatable "+string(resource)] = quantity.String()
	}
	for key, value := range n.Labels {
		d["label "+key] = value
	}
	for _, taint := range n.Spec.Taints {
		d["taint "+taint.Key+":"+string(taint.Effect)] = taint.Value
	}
	for key, value := range n.Annotations {
		if strings.HasPrefix(key, node.ComponentAnnotationPrefix) || key == needsUpdate {
			d["annotation "+key] = value
		}
	}
}

// describePods covers the pods that belong to the node: its static pods and those of DaemonSets.
func (c *cluster) describePods(g Gomega, d description, name string) {
	for _, pod := range c.systemPods(g, name) {
		revision, owner := pod.Labels[appsv1.ControllerRevisionHashLabelKey], metav1.GetControllerOf(&pod)
		if owner.Kind == "Node" {
			revision = indented(g, pod.Spec.Containers)
		}
		d["pod "+pod.Labels["k8s-app"]] += fmt.Sprintf("ready: %t\n%s\n", isReady(pod), revision)
	}
}

func indented(g Gomega, value any) string {
	text, err := json.MarshalIndent(value, "", " ")
	g.Expect(err).NotTo(HaveOccurred())
	return string(text)
}

// differences has an entry for each fact in which d is not as wanted.
func (d description) differences(wanted description) map[string]string {
	found := map[string]string{}
	for key, value := range d {
		if other, both := wanted[key]; !both {
			found[key] = fmt.Sprintf("unexpected: %.200q", value)
		} else if other != value {
			found[key] = "(-wanted +got)\n" + cmp.Diff(other, value)
		}
	}
	for key, value := range wanted {
		if _, both := d[key]; !both {
			found[key] = fmt.Sprintf("missing: %.200q", value)
		}
	}
	return found
}

// expectSame gives a node only the time that the kubelet needs to report its pods and the agent to clean up.
func (c *cluster) expectSame(name string, wanted description) {
	c.t.Helper()
	NewWithT(c.t).Eventually(func(g Gomega) {
		differences, report := c.describe(g, name).differences(wanted), ""
		for _, key := range slices.Sorted(maps.Keys(differences)) {
			report += key + ": " + differences[key] + "\n"
		}
		g.Expect(report == "").To(BeTrue(), "%s differs in %d ways:\n%s", name, len(differences), report)
	}, "45s").Should(Succeed())
}
