package bootstrap_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"mime/multipart"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

const (
	sentinel = "run/cluster-api/bootstrap-success.complete"
	bootLog  = "var/log/capkops-bootstrap.log"
	patience = 2 * time.Minute
)

var awkward = []string{
	"'", `"`, "$HOME", "$(touch pwned)", "`touch pwned`", "${x", `\`, `\n`, "\\\n", "\n", "\r\n", "\t", " ", "!!", "%s", "*", "#", "{{ .Name }}", "{% raw %}",
	"\nEOF\n", "\n__CAPKOPS_END\n", "\nEND.\n", "\n__EOF_KUBE_ENV\n", "\n--MIMEBOUNDARY--\n", "é", "日本語", "\x01", "\x7f", "\xff", "0", "word", "word\n",
	"$private_ipv4", `\$public_ipv4`, "$public_ipv6\n", "$$private_ipv6\n",
}

func awkwardText(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(8) {
		text.WriteString(awkward[random.IntN(len(awkward))])
	}
	return text.String()
}

// firstPart is the script that cloud-init finds in multipart user data.
func firstPart(g Gomega, userData []byte) []byte {
	_, body, _ := bytes.Cut(userData, []byte("\r\n\r\n"))
	parts := multipart.NewReader(bytes.NewReader(body), "MIMEBOUNDARY")
	script := must(io.ReadAll(must(parts.NextPart())))
	g.Expect(must(parts.NextPart()).FileName()).To(Equal("myscript.sh"))
	return script
}

func TestAnyTextArrivesByteForByte(t *testing.T) {
	t.Parallel()
	store := cloud(t, "complex")
	for seed, limit := range []int32{1_000_000, 16384} {
		g, box, random := NewWithT(t), newSandbox(t), rand.New(rand.NewPCG(uint64(seed), 0))
		request := bootstrap.Request{Spec: spec{MaxUserDataBytes: limit}, FileContents: map[string][]byte{}}
		want := map[string]string{}
		for i := range 60 {
			path := box.path(fmt.Sprintf("a 'b' $c/%d \"é\" `d`\\", i))
			file := bootstrapv1.File{Path: path, Content: awkwardText(random) + strings.Repeat("\n", i%2)}
			if want[path] = file.Content; i%5 == 0 {
				want[path] += "\x00"
				file.Content, file.ContentFrom, request.FileContents[path] = "", &bootstrapv1.FileSource{}, []byte(want[path])
			}
			request.Spec.Files = append(request.Spec.Files, file)

			// The command saves its own text, and leaves before bash parses the rest.
			command := fmt.Sprintf("cp \"$0\" command%d; exit\n%s", i, awkwardText(random))
			want[box.path(fmt.Sprint("command", i))] = command + "\n"
			request.Spec.PreNodeupCommands = append(request.Spec.PreNodeupCommands, command)
		}
		userData := must(onlyGroup(t, box.source(store)).Render(request)).UserData
		g.Expect(string(userData)).To(MatchRegexp(`^[ -~\t\r\n]*$`))
		g.Expect(string(userData)).NotTo(MatchRegexp(`\$(public|private)_ipv`), "Flatcar would replace it")
		g.Expect(bootstrap.RunsOnce(userData)).To(BeTrue())
		g.Expect(bytes.Contains(userData, []byte("| gzip -d"))).To(Equal(limit == 16384))

		log, err := box.boot(firstPart(g, userData))
		g.Expect(err).NotTo(HaveOccurred(), log)
		for path, content := range want {
			g.Expect(string(must(os.ReadFile(path)))).To(Equal(content), "seed %d: %s", seed, path)
		}
		g.Expect(box.path("pwned")).NotTo(BeAnExistingFile())
		g.Expect(box.read("calls")).To(ContainSubstring("nodeup --install-systemd-unit"))
	}
}

func TestBootOrderOwnersAndModes(t *testing.T) {
	t.Parallel()
	g, box := NewWithT(t), newSandbox(t)
	store := metal(t, teststore.MetalOptions{Set: []string{"spec.networking.egressProxy.httpProxy.host=127.0.0.1", "spec.networking.egressProxy.httpProxy.port=9"}})
	from := source(&store.Store)
	nodeup := box.publish("/nodeup.xz", filter(box.recorder("nodeup"), "xz"))
	from.Nodeup = []controlplanev1.Binary{{Architecture: nodeup.Architecture, URLs: nodeup.URLs, SHA256: nodeup.SHA256}}
	rendered := must(onlyGroup(t, from).Render(bootstrap.Request{
		Host: &bootstrap.Host{Name: "worker-1", PrivateKey: []byte("host key\n")},
		Spec: spec{
			Files:             []bootstrapv1.File{{Path: "/etc/app/token", Owner: "app:staff", Mode: "0440", Content: "hunter2"}},
			PreNodeupCommands: []string{`echo "first $(cat /etc/app/token) $https_proxy" >>calls; cd /; read -r rest; leak=1`, `echo "second${leak-}" >>calls`},
		},
	}))
	log, err := box.boot(rendered.UserData)
	g.Expect(err).NotTo(HaveOccurred(), log)
	g.Expect(log).NotTo(Or(ContainSubstring("hunter2"), ContainSubstring("host key")))

	g.Expect(box.read("calls")).To(MatchRegexp(`(?s)hostname worker-1\n.*chown app:staff \S+/etc/app/token\n.*first hunter2 http://127.0.0.1:9\nsecond\n` +
		`.*nodeup --install-systemd-unit.*systemctl enable --now --no-block capkops-bootstrap.service\n$`))
	for path, mode := range map[string]fs.FileMode{"etc/app/token": 0o440, "etc/kubernetes/kops/pki/machine/private.pem": 0o600, "etc/capkops/finish.sh": 0o600} {
		g.Expect(must(os.Stat(box.path(path))).Mode()).To(Equal(mode), path)
	}
	g.Expect(box.read("etc/kubernetes/kops/pki/machine/private.pem")).To(Equal("host key\n"))
	g.Expect(box.read("etc/hostname")).To(Equal("worker-1\n"))
	unmoved := func(path string) string { return strings.ReplaceAll(box.read(path), box.root, "") }
	g.Expect(unmoved("opt/kops/conf/kube_env.yaml")).To(Equal(string(rendered.Configuration.BootConfig) + "\n"))
	g.Expect(unmoved("etc/capkops/nodeup/igconfig/node/nodes-main/nodeupconfig.yaml")).To(Equal(string(rendered.NodeupConfig)))
	g.Expect(box.path(sentinel)).NotTo(BeAnExistingFile())
	g.Expect(os.ReadDir(box.path("tmp"))).To(BeEmpty())
}

func TestAFailingStepIsNamedAndStopsTheBoot(t *testing.T) {
	store := cloud(t, "minimal-1.34")
	for want, config := range map[string]spec{
		"preNodeupCommands[1] failed with status 3": {PreNodeupCommands: []string{"true", "exit 3 # hunter2", "touch later"}},
		"cannot write /dev/null/a as root:root":     {Files: []bootstrapv1.File{{Path: "/dev/null/a", Content: "hunter2"}}, PreNodeupCommands: []string{"touch later"}},
	} {
		g, box := NewWithT(t), newSandbox(t)
		log, err := box.boot(render(t, box.source(store), "", config).UserData)
		g.Expect(err).To(HaveOccurred())
		g.Expect(log).To(And(ContainSubstring(want), Not(ContainSubstring("hunter2"))))
		g.Expect(box.read(bootLog)).To(HaveSuffix(want + "\n"))
		g.Expect(box.path("later")).NotTo(BeAnExistingFile())
		g.Expect(box.read("calls")).NotTo(ContainSubstring("--install-systemd-unit"))
	}
}

func TestTheBootFinishesOnceTheKubeletHasRegistered(t *testing.T) {
	t.Parallel()
	ctrllog.SetLogger(klog.Background())
	environment := &envtest.Environment{ControlPlaneStartTimeout: patience, ControlPlaneStopTimeout: patience}
	config := must(environment.Start())
	t.Cleanup(func() { check(environment.Stop()) })
	nodes, store := must(kubernetes.NewForConfig(config)).CoreV1().Nodes(), cloud(t, "minimal-1.34")
	bootID := strings.TrimSpace(string(must(os.ReadFile("/proc/sys/kernel/random/boot_id"))))

	giveCredential := func(box *sandbox, name string) {
		user := must(environment.AddUser(envtest.User{Name: "system:node:" + name, Groups: []string{"system:masters"}}, nil))
		// kOps writes the server without a slash at its end.
		check(os.WriteFile(box.path("var/lib/kubelet/kubeconfig"), bytes.ReplaceAll(must(user.KubeConfig()), []byte("/\n  name"), []byte("\n  name")), 0o600))
	}
	register := func(name, bootID string) {
		worker := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: bootID}}}
		must(nodes.Create(t.Context(), worker, metav1.CreateOptions{}))
	}
	boot := func(g Gomega, box *sandbox, request bootstrap.Request) {
		log, err := box.boot(must(onlyGroup(t, box.source(store)).Render(request)).UserData)
		g.Expect(err).NotTo(HaveOccurred(), log)
	}

	t.Run("not for an earlier host's Node", func(t *testing.T) {
		g, box := NewWithT(t), newSandbox(t)
		agent := someAgent()
		good, tampered := box.publish("/agent?a&b", box.recorder("agent")), box.publish("/tampered", box.recorder("tampered"))
		good.URLs = []string{box.mirror.URL + "/missing", tampered.URLs[0], good.URLs[0]}
		agent.Binaries = []node.Artifact{good}
		boot(g, box, bootstrap.Request{Agent: agent, Spec: spec{PostNodeupCommands: []string{"test ! -e " + sentinel, "cat >after <<'E'\n'$é\"\n__CAPKOPS_END\nE"}}})
		var settings node.AgentSettings
		check(json.Unmarshal([]byte(box.read(node.AgentSettingsPath)), &settings))
		g.Expect(settings).To(And(HaveField("Format", node.Format), HaveField("TrustedKeys", agent.TrustedKeys), HaveField("Files", HaveLen(1))))
		g.Expect(must(os.Stat(box.path(node.AgentSettingsPath))).Mode()).To(Equal(fs.FileMode(0o600)))

		register("one", "an-earlier-boot")
		giveCredential(box, "one")
		log, done := box.finish()
		g.Eventually(log, patience).Should(gbytes.Say(`waiting for the kubelet to register\. \n`), "the API server answered, with the old Node")
		g.Eventually(func() string { return box.read("calls") }, patience).Should(HaveSuffix("\nagent install\n"))
		g.Expect(box.read("calls")).NotTo(ContainSubstring("tampered"))
		g.Expect(box.path("after")).NotTo(BeAnExistingFile())
		g.Expect(box.path(sentinel)).NotTo(BeAnExistingFile())

		check(nodes.Delete(t.Context(), "one", metav1.DeleteOptions{}))
		register("one", bootID)
		g.Eventually(done, patience).Should(Receive(Succeed()))
		g.Expect(box.read("after")).To(Equal("'$é\"\n__CAPKOPS_END\n"))
		g.Expect(box.path(sentinel)).To(BeAnExistingFile())
		g.Expect(box.path("etc/capkops/finish.sh")).NotTo(BeAnExistingFile(), "a reboot must not run the commands again")
	})

	t.Run("without an agent that cannot be had", func(t *testing.T) {
		g, box, agent := NewWithT(t), newSandbox(t), someAgent()
		// The agent's pause between attempts lasts until the sentinel exists, so waiting for it would hang.
		pause := fmt.Sprintf("#!/bin/sh\nuntil %s 0.1; [ $1 = 1 ] || [ -e %s ] || [ ! -d %s ]; do :; done\n", must(exec.LookPath("sleep")), box.path(sentinel), box.root)
		check(os.WriteFile(box.path("bin/sleep"), []byte(pause), 0o755))
		for i := range agent.Binaries {
			agent.Binaries[i].URLs = []string{box.mirror.URL + "/missing"}
		}
		boot(g, box, bootstrap.Request{Agent: agent})
		log, done := box.finish()
		g.Eventually(log, patience).Should(gbytes.Say("waiting for the kubelet"))
		giveCredential(box, "two")
		register("two", bootID)
		g.Eventually(done, patience).Should(Receive(Succeed()))
		g.Expect(string(log.Contents())).To(And(ContainSubstring("capkops-agent is not installed"), ContainSubstring("bootstrap complete")))
	})

	t.Run("unless a command fails", func(t *testing.T) {
		g, box := NewWithT(t), newSandbox(t)
		agent := someAgent()
		agent.Binaries = []node.Artifact{box.publish("/agent", box.recorder("agent"))}
		request := bootstrap.Request{Agent: agent, Spec: spec{PostNodeupCommands: []string{"echo first >>ran", "echo second >>ran; test -e fixed || exit 4"}}}
		annotations := func() map[string]string {
			return must(nodes.Get(t.Context(), "three", metav1.GetOptions{})).Annotations
		}
		boot(g, box, request)
		giveCredential(box, "three")
		register("three", bootID)
		log, done := box.finish()
		g.Eventually(done, patience).Should(Receive(HaveOccurred()))
		g.Expect(string(log.Contents())).To(ContainSubstring("postNodeupCommands[1] failed with status 4"))
		g.Expect(annotations()).To(HaveKeyWithValue(node.FirstBootFailedAnnotation, "postNodeupCommands[1] failed with status 4"))
		g.Expect(box.path(sentinel)).NotTo(BeAnExistingFile())

		// The node is in service all the same, and may be upgraded before its user data runs again.
		upgraded := upgrade(box)
		box.write("fixed", "")
		boot(g, box, request)
		log, done = box.finish()
		g.Eventually(done, patience).Should(Receive(Succeed()))
		g.Expect(box.read("ran")).To(Equal("first\nsecond\nsecond\n"), string(log.Contents()))
		g.Expect(box.files()).To(ContainElements(upgraded))
		g.Expect(annotations()).To(BeEmpty())
		g.Expect(box.path(sentinel)).To(BeAnExistingFile())
	})

	t.Run("and then user data changes nothing", func(t *testing.T) {
		register("four", bootID)
		for _, limit := range []int32{0, 10_000} {
			g, box, agent := NewWithT(t), newSandbox(t), someAgent()
			agent.Binaries = []node.Artifact{box.publish("/agent", box.recorder("agent"))}
			request := bootstrap.Request{Agent: agent, Spec: spec{MaxUserDataBytes: limit, PreNodeupCommands: []string{"echo >>ran"}, PostNodeupCommands: []string{"echo >>ran"}}}
			boot(g, box, request)
			giveCredential(box, "four")
			_, done := box.finish()
			g.Eventually(done, patience).Should(Receive(Succeed()))
			upgrade(box)
			check(os.Remove(box.path(sentinel)))
			before := box.files()
			boot(g, box, request)
			g.Expect(box.files()).To(Equal(before))
		}
	})
}

func TestShellcheckPassesOnWhatIsAdded(t *testing.T) {
	t.Parallel()
	g, box := NewWithT(t), newSandbox(t)
	store := metal(t, teststore.MetalOptions{Set: []string{"spec.networking.egressProxy.httpProxy.host=127.0.0.1"}})
	group, text := onlyGroup(t, box.source(&store.Store)), strings.Join(awkward, "")
	request := bootstrap.Request{Agent: someAgent(), Host: &bootstrap.Host{Name: "worker", PrivateKey: []byte("key")}, Spec: spec{
		Files:             []bootstrapv1.File{{Path: box.path("a $b"), Content: text}, {Path: box.path("empty")}},
		PreNodeupCommands: []string{"exit\n" + text, ""}, PostNodeupCommands: []string{text, "reboot"},
	}}
	plain := must(group.Render(request)).UserData
	log, err := box.boot(plain)
	g.Expect(err).NotTo(HaveOccurred(), log)
	request.Spec.MaxUserDataBytes = int32(len(plain) - 1)

	for _, script := range []string{string(plain), box.read("etc/capkops/finish.sh"), string(must(group.Render(request)).UserData)} {
		g.Expect(script).To(HavePrefix("#!/bin/bash\n"))
		shellcheck := exec.Command("shellcheck", "-")
		shellcheck.Stdin = strings.NewReader(script)
		findings, err := shellcheck.CombinedOutput()
		g.Expect(err).NotTo(HaveOccurred(), string(findings))
	}
}
