package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/inventory"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/protocol"
)

var errUserData = errors.New("this host booted from capkops's user data, so its KopsConfig decides on its agent, and no pod: change that, and replace the node")

var containerOS = regexp.MustCompile(`(?m)^ID="?cos"?$`)

// enrolledSettings are zero on a host that has none. It refuses a host that capkops's user data set up.
func enrolledSettings(ctx context.Context, env *job.Env) (node.AgentSettings, error) {
	settings, err := env.Settings()
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return settings, fmt.Errorf("%w: restore that file, use the image of the release that wrote it, or replace the node", err)
	case !settings.Enrolled:
		return settings, errUserData
	}
	finish, err := env.Host.Status(ctx, host.FinishUnit)
	if err != nil {
		return settings, fmt.Errorf("systemd does not answer: %w: the pod needs hostPID and must be privileged, on a host that runs systemd", err)
	}
	if finish.Daemon || finish.Busy || env.Host.Exists(host.FinishScript) {
		return settings, errUserData
	}
	return settings, nil
}

// inspectKopsHost describes a host that kOps's own user data set up, and refuses one on which the agent could not work.
func inspectKopsHost(ctx context.Context, env *job.Env) (node.EnrollReport, error) {
	h := env.Host
	if h.Exists(host.UnitDir + host.FinishUnit) {
		return node.EnrollReport{}, errUserData
	}
	boot, err := h.ReadBootConfig()
	if err == nil {
		err = checkNodeupUnit(h.Disk)
	}
	if err == nil && (boot.InstanceGroupName == "" || boot.InstanceGroupRole == "") {
		err = fmt.Errorf("%s names no instance group or no role", h.BootConfig())
	}
	if err != nil {
		return node.EnrollReport{}, fmt.Errorf("this is not a host as kOps sets one up: %w: replace the node, or leave its group out of spec.enroll", err)
	}
	kopsVersion, known := (&inventory.Inventory{Host: h}).KopsVersion(ctx)
	if !known {
		return node.EnrollReport{}, fmt.Errorf("%s is missing or does not tell its version: restore it, or replace the node", h.Nodeup())
	}
	if err := env.API.Reload(); err != nil {
		return node.EnrollReport{}, fmt.Errorf("the agent could not use the kubelet's credential: %w: restore that file, or replace the node", err)
	}
	report := node.EnrollReport{
		Format: node.Format, InstanceGroup: boot.InstanceGroupName, NodeupConfigHash: boot.NodeupConfigHash,
		ControlPlane: h.IsControlPlane(), KopsVersion: kopsVersion,
		TrustedCAs: protocol.CAFingerprints([]byte(boot.ConfigServer.CACertificates)),
	}
	for _, manifest := range h.CopiedManifests() {
		digest, err := h.Digest(manifest)
		if err != nil {
			return node.EnrollReport{}, fmt.Errorf("%w: restore that file, or replace the node", err)
		}
		report.StaticPods = append(report.StaticPods, digest)
	}
	return report, checkUnitsWouldLast(h.Disk)
}

func checkNodeupUnit(disk host.Disk) error {
	for _, file := range host.InUnitDirs(host.NodeupUnit) {
		if unit, err := disk.Read(file); err == nil {
			if !bytes.Contains(unit, []byte("--conf="+disk.BootConfig())) {
				return fmt.Errorf("%s does not run nodeup with %s", file, disk.BootConfig())
			}
			return nil
		}
	}
	return errors.New("it has no " + host.NodeupUnit)
}

func checkUnitsWouldLast(disk host.Disk) error {
	if release, _ := disk.Read("/etc/os-release"); containerOS.Match(release) {
		return errors.New("the host runs Container-Optimized OS, which clears /etc at each boot and so would lose the agent: use another image, or leave the group out of spec.enroll")
	}
	for _, unit := range agentUnits {
		if target, _ := os.Readlink(disk.Path(host.UnitDir + unit)); target == os.DevNull {
			return fmt.Errorf("%[1]s is masked: run systemctl unmask %[1]s on the node, or leave the group out of spec.enroll", unit)
		}
	}
	return nil
}

// kopsProxy returns the variables that kOps's script adds to /etc/environment. An upgrade may remove
// them, so a proxy that someone has set in another form is not among them.
func kopsProxy(disk host.Disk) []node.Variable {
	content, _ := disk.Read(host.SystemEnvironment) // It need not exist.
	lines := strings.Split(string(content), "\n")
	slices.Reverse(lines)
	var found []node.Variable
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy", "NO_PROXY"} {
		last := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+"=") })
		if last < 0 {
			return nil
		}
		found = append(found, node.Variable{Name: name, Value: strings.TrimPrefix(lines[last], name+"=")})
	}
	if !strings.HasPrefix(found[0].Value, "http://") || found[0].Value != found[1].Value || found[2].Value != found[3].Value {
		return nil
	}
	return found
}

// kopsHooks returns the units that nodeup has generated for hooks. One with a raw manifest cannot be told from any other unit.
func kopsHooks(disk host.Disk) (units []string) {
	for _, file := range disk.Glob(host.InUnitDirs("*.service")...) {
		if unit, _ := disk.Read(file); bytes.Contains(unit, []byte("\nDescription=Kops Hook ")) {
			units = append(units, path.Base(file))
		}
	}
	return units
}

// checkRunEnded refuses a host whose agent has work left.
func checkRunEnded(ctx context.Context, env *job.Env) error {
	j, err := journal.Open(env.Host.Disk, func() {})
	if err != nil {
		return err
	}
	switch r := j.Get(); {
	case r.InProgress():
		return fmt.Errorf("run %s is %s: wait until it has ended", r.Plan.Run, r.State)
	case r.Mixed:
		return fmt.Errorf("the old files of run %s have yet to be restored: fix the cause in the Node's reason annotation and reboot, or replace the node", r.Plan.Run)
	case r.Waiting():
		// A run whose plan is gone never begins, and never ends either.
		if n, err := env.API.Node(ctx); err != nil || n.Metadata.Annotations[node.PlanAnnotation] != "" {
			return fmt.Errorf("run %s is %s: wait until it has ended, withdraw its request, or remove the Node's annotation %s", r.Plan.Run, r.State, node.PlanAnnotation)
		}
	}
	return nil
}
