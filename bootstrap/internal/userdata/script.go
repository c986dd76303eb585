package userdata

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"strings"

	"github.com/capkops/capkops/api/node"
)

const (
	// HostKeyPath is where nodeup looks for a bare-metal machine's key.
	HostKeyPath = "/etc/kubernetes/kops/pki/machine/private.pem"

	finishPath   = "/etc/capkops/finish.sh"
	finishUnit   = "capkops-bootstrap.service"
	sentinelPath = "/run/cluster-api/bootstrap-success.complete"
	kopsStep     = "kOps's nodeup script"

	shebang = "#!/bin/bash\n"
	// header starts the user data, compressed or not. The first release's has only the shebang.
	header = shebang + "# capkops: runs once\n"
)

// RunsOnce reports whether user data leaves a host alone once its first boot is complete.
func RunsOnce(userData []byte) bool {
	// In a MIME archive the script is the first part, so no user's text comes before it.
	start := bytes.Index(userData, []byte(shebang))
	return start >= 0 && bytes.HasPrefix(userData[start:], []byte(header))
}

// These are fragments, which the tests pass through shellcheck once joined. They have no comments
// because each byte counts against the cloud's limit.
var (
	// common starts both scripts. run takes a step's name, and its text on standard input. The steps
	// that have succeeded are listed in /etc, so that a host which loses its units there loses the list too.
	//go:embed common.bash
	common string
	// identifyInstance adds to $id what tells this instance from one whose disk it was made from.
	// Flatcar has no cloud-init, and on AWS the asset tag is the instance's ID. The machine ID comes
	// last, since an image may carry it and a user's command may change it.
	//go:embed instance.bash
	identifyInstance string
	// once ends the script if the first boot of this $id is complete, and forgets that of any other.
	//go:embed once.bash
	once string
	// runKops is run for kOps's script, which never gives up on a download.
	//go:embed nodeup.bash
	runKops string
	// put takes a path, an owner and a mode. It writes in place, which works for bind mounts
	// too, and never lets others read a file before it has its mode. Once $step has succeeded it
	// writes only what is missing: a command may have edited a file, and a reboot empties /tmp.
	//go:embed put.bash
	put string
	// awaitRegistration asks the API server, with the kubelet's credential, for a Node that
	// reports this boot's ID. An earlier host may have left a Node of the same name. It logs only
	// when something changes, and gives up only if nodeup has, since a late join is still a join.
	//go:embed registered.bash
	awaitRegistration string
	// reportFailure has die also leave its message in the Node's $annotation.
	//go:embed report.bash
	reportFailure string
	// installAgent takes a digest, a filter that unpacks the download, and mirrors. It downloads
	// once, since an upgrade may have brought a newer agent by the time that it runs again.
	//go:embed agent.bash
	installAgent string
)

// The wait runs in a unit of its own. Inside cloud-final it would hold up the group's additional
// user data and every unit that is ordered after cloud-init, any of which the join may need.
const unit = `[Unit]
Description=Finish the capkops bootstrap
ConditionPathExists=` + finishPath + `
[Service]
ExecStart=/bin/bash ` + finishPath + `
StandardError=journal+console
[Install]
WantedBy=multi-user.target
`

// Boot is all that the user data does.
type Boot struct {
	Proxy []node.Variable
	// Hostname is left alone if empty.
	Hostname                  string
	Files                     []node.File
	PreCommands, PostCommands []string
	// KopsScript runs on the architectures of Nodeup.
	KopsScript string
	Nodeup     []node.Artifact
	Agent      []node.Artifact
}

var unameOf = map[string]string{"amd64": "x86_64 | amd64", "arm64": "aarch64 | arm64"}

// script may run at every boot, as it does on Flatcar. It then goes on from the first step that
// has not succeeded.
func (b Boot) script() string {
	steps := b.steps()
	identity := fmt.Sprintf("id=%.8x\n", sha256.Sum256([]byte(steps)))
	// A bare-metal Machine's script is its own, by its key. Others share theirs.
	if b.Hostname == "" {
		identity += identifyInstance
	}
	return header + common + identity + once + steps
}

func (b Boot) steps() string {
	var script strings.Builder
	script.Grow(16 << 10)
	script.WriteString(put + runKops + exports(b.Proxy))
	if len(b.Nodeup) == 1 {
		// kOps's script would try an empty list of URLs forever.
		architecture := b.Nodeup[0].Architecture
		fmt.Fprintf(&script, "case $(uname -m) in %s) ;; *) die 'nodeup was given only for %s' ;; esac\n", unameOf[architecture], architecture)
	}
	fmt.Fprintf(&script, "if ! did %q; then\nstep=files\n", kopsStep)
	if b.Hostname != "" {
		putFile(&script, rootFile("/etc/hostname", 0o644, b.Hostname+"\n"))
		putFile(&script, rootFile("/etc/cloud/cloud.cfg.d/99-capkops.cfg", 0o644, "preserve_hostname: true\n"))
		fmt.Fprintf(&script, "hostname %[1]s || hostnamectl set-hostname %[1]s || die 'cannot set the hostname'\n", quote(b.Hostname))
	}
	for _, file := range b.Files {
		putFile(&script, file)
	}
	script.WriteString("mark files\n")
	runCommands(&script, "preNodeupCommands", b.PreCommands)
	feed(&script, fmt.Sprintf("nodeup %q", kopsStep), []byte(b.KopsScript))
	script.WriteString("elif systemctl -q is-failed kops-configuration; then\nsystemctl restart --no-block kops-configuration\nfi\nstep=unit\n")
	putFile(&script, rootFile(finishPath, 0o600, b.finish()))
	putFile(&script, rootFile("/etc/systemd/system/"+finishUnit, 0o644, unit))
	fmt.Fprintf(&script, "mark unit\nsystemctl enable --now --no-block %[1]s || die 'cannot start %[1]s'\n", finishUnit)
	return script.String()
}

// finish is what waits for the kubelet. It starts again after a reboot until the kubelet has
// registered, and then removes itself, so that a reboot alone repeats no command.
func (b Boot) finish() string {
	var script strings.Builder
	script.WriteString(shebang + common + exports(b.Proxy))
	if len(b.Agent) > 0 {
		script.WriteString(installAgent + "case $(uname -m) in\n")
		for _, binary := range b.Agent {
			unpack := "cat"
			if binary.XZ {
				unpack = "xzcat"
			}
			fmt.Fprintf(&script, "%s) agent %s %s", unameOf[binary.Architecture], quote(strings.ToLower(binary.SHA256)), unpack)
			for _, url := range binary.URLs {
				script.WriteString(" " + quote(url))
			}
			script.WriteString(" ;;\n")
		}
		script.WriteString("*) false ;;\nesac || log 'capkops-agent is not installed; the node joins without it' &\n")
	}
	script.WriteString(awaitRegistration + "rm " + finishPath + "\n")
	if len(b.PostCommands) > 0 {
		script.WriteString("annotation=" + node.FirstBootFailedAnnotation + "\n" + reportFailure)
		runCommands(&script, "postNodeupCommands", b.PostCommands)
		script.WriteString("report null\n")
	}
	script.WriteString("mkdir -p /run/cluster-api\necho success >" + sentinelPath + "\nlog 'bootstrap complete'\nwait\nmark everything\n")
	return script.String()
}

func rootFile(path string, mode uint32, content string) node.File {
	return node.File{Path: path, Owner: "root:root", Mode: mode, Content: []byte(content)}
}

func putFile(script *strings.Builder, file node.File) {
	feed(script, fmt.Sprintf("put %s %s %04o", quote(file.Path), quote(file.Owner), file.Mode), file.Content)
}

func runCommands(script *strings.Builder, field string, commands []string) {
	for i, command := range commands {
		fmt.Fprintf(script, "run '%s[%d]' <<<%s\n", field, i, quote(command))
	}
}
