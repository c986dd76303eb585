package doctor

import (
	"fmt"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/cli/snapshot"
	"github.com/capkops/capkops/internal/cli/term"
)

// withFirstBootLogs leads to the one place that knows how far a first boot has come. A Machine
// does not say which image it has, so it names the logs of each.
func withFirstBootLogs(f finding, w machine) finding {
	f = f.fix("on the host, the last line of /var/log/capkops-bootstrap.log names the step that has failed or is still running").
		fix("* for files, preNodeupCommands and nodeup's download, read /var/log/cloud-init-output.log " +
			"(Flatcar: journalctl -u 'coreos-cloudinit-*'; Container-Optimized OS: journalctl -u cloud-final)").
		fix("* for nodeup and the kubelet, read journalctl -u kops-configuration -u kubelet -u capkops-bootstrap")
	if command := consoleCommand(w.Spec.ProviderID); command != "" {
		return f.fix("* without a login, read the console: %s", command)
	}
	return f
}

func consoleCommand(providerID string) string {
	switch parts := strings.Split(providerID, "/"); {
	case len(parts) != 5:
	case parts[0] == "aws:":
		return "aws ec2 get-console-output --latest --output text --instance-id " + parts[4]
	case parts[0] == "gce:":
		return fmt.Sprintf("gcloud compute instances get-serial-port-output %s --project %s --zone %s", parts[4], parts[2], parts[3])
	}
	return ""
}

func checkPostCommands(w snapshot.Worker) finding {
	failure := w.Node.Annotations[node.FirstBootFailedAnnotation]
	if failure == "" {
		return finding{}
	}
	return found(broken, "its first boot did not finish: %s", term.Shorten(failure, maxQuote)).
		fix("on the host, journalctl -u capkops-bootstrap has the command's output").
		fix("correct it and replace the Machine, or finish the work by hand and remove the annotation %s of Node %s", node.FirstBootFailedAnnotation, w.Node.Name)
}
