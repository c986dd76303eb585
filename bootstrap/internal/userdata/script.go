package userdata

import (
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
)

// These are fragments, which the tests pass through shellcheck once joined. They have no comments
// because each byte counts against the cloud's limit.
var (
	// common starts both scripts. run takes a step's name, and its text on standard input.
	//go:embed common.bash
	common string
	// put takes a path, an owner and a mode. It writes in place, which works for bind mounts
	// too, and never lets others read a file before it has its mode.
	//go:embed put.bash
	put string
	// awaitRegistration asks the API server, with the kubelet's credential, for a Node that
	// reports this boot's ID. An earlier host may have left a Node of the same name.
	//go:embed registered.bash
	awaitRegistration string
	// installAgent takes a digest, a filter that unpacks the download, and mirrors.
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

func (b Boot) script() string {
	var script strings.Builder
	script.Grow(16 << 10)
	script.WriteString(common + put + exports(b.Proxy))
	if len(b.Nodeup) == 1 {
		// kOps's script would try an empty list of URLs forever.
		architecture := b.Nodeup[0].Architecture
		fmt.Fprintf(&script, "case $(uname -m) in %s) ;; *) die 'nodeup was given only for %s' ;; esac\n", unameOf[architecture], architecture)
	}
	if b.Hostname != "" {
		putFile(&script, rootFile("/etc/hostname", 0o644, b.Hostname+"\n"))
		putFile(&script, rootFile("/etc/cloud/cloud.cfg.d/99-capkops.cfg", 0o644, "preserve_hostname: true\n"))
		fmt.Fprintf(&script, "hostname %[1]s || hostnamectl set-hostname %[1]s || die 'cannot set the hostname'\n", quote(b.Hostname))
	}
	for _, file := range b.Files {
		putFile(&script, file)
	}
	runCommands(&script, "preNodeupCommands", b.PreCommands)
	feed(&script, `run "kOps's nodeup script"`, []byte(b.KopsScript))
	putFile(&script, rootFile(finishPath, 0o600, b.finish()))
	putFile(&script, rootFile("/etc/systemd/system/"+finishUnit, 0o644, unit))
	fmt.Fprintf(&script, "systemctl enable --now --no-block %[1]s || die 'cannot start %[1]s'\n", finishUnit)
	return script.String()
}

// finish is what waits for the kubelet. It starts again after a reboot until the kubelet has
// registered, and then removes itself, so that no command runs twice.
func (b Boot) finish() string {
	var script strings.Builder
	script.WriteString(common + exports(b.Proxy))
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
	runCommands(&script, "postNodeupCommands", b.PostCommands)
	script.WriteString("mkdir -p /run/cluster-api\necho success >" + sentinelPath + "\nlog 'bootstrap complete'\n")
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
