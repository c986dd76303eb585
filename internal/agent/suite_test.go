package agent

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/protocol"
	"github.com/capkops/capkops/internal/test/testenv"
)

var (
	server *testenv.APIServer
	admin  kubernetes.Interface
	// issuing guards envtest's CA.
	issuing sync.Mutex

	clusterKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	otherKey   = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
)

// TestMain gives the agent no more than a kubelet has in a kOps cluster.
func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	var err error
	server, err = testenv.StartAPIServer(testenv.Options{Configure: func(env *envtest.Environment) {
		env.CRDDirectoryPaths, env.CRDs = nil, nil
		env.ControlPlane.GetAPIServer().Configure().
			Set("authorization-mode", "Node,RBAC").
			Append("enable-admission-plugins", "NodeRestriction")
	}})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	server.Config.QPS = -1
	admin = kubernetes.NewForConfigOrDie(server.Config)
	status := m.Run()
	if err := server.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func public(keys ...ed25519.PrivateKey) []ed25519.PublicKey {
	var list []ed25519.PublicKey
	for _, key := range keys {
		list = append(list, key.Public().(ed25519.PublicKey))
	}
	return list
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// testRun plays the manager's part in one run.
type testRun struct {
	m         *machine
	id        string
	reportKey []byte
	body      node.BodyReference
	key       ed25519.PrivateKey
}

func (m *machine) newRun(body node.Body) *testRun {
	r := m.newUnreadableRun(body)
	r.grant()
	return r
}

func (m *machine) newUnreadableRun(body node.Body) *testRun {
	m.runs++
	r := &testRun{m: m, id: fmt.Sprintf("%s-run-%d", m.name, m.runs), key: clusterKey}
	r.reportKey = []byte("key of " + r.id)
	body.Format, body.ReportKey = node.Format, r.reportKey
	content := must(json.Marshal(body))
	r.body = node.BodyReference{Namespace: "kube-system", Name: r.id, SHA256: digestOf(content)}
	must(admin.CoreV1().Secrets("kube-system").Create(m.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: r.id}, Data: map[string][]byte{node.BodySecretKey: content},
	}, metav1.CreateOptions{}))
	return r
}

func (r *testRun) grant() {
	meta := metav1.ObjectMeta{Name: r.id}
	must(admin.RbacV1().Roles("kube-system").Create(r.m.t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: []string{r.id}, Verbs: []string{"get"}},
	}}, metav1.CreateOptions{}))
	must(admin.RbacV1().RoleBindings("kube-system").Create(r.m.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: r.id},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "system:node:" + r.m.name}},
	}, metav1.CreateOptions{}))
}

func (r *testRun) plan(step node.Step) node.Plan {
	r.m.sequence++
	p := node.Plan{Format: node.Format, NodeName: r.m.name, NodeUID: r.m.uid, Sequence: r.m.sequence, Run: r.id, Step: step, Body: r.body}
	if step == node.StepApply {
		p.StartBy = time.Now().Add(time.Hour)
	}
	return p
}

func (r *testRun) send(step node.Step) string { return r.post(r.plan(step)) }

func (r *testRun) post(p node.Plan) string {
	sealed := must(protocol.Sign(p, r.key))
	r.m.annotate(node.PlanAnnotation, &sealed)
	return sealed
}

func (r *testRun) report() node.Report {
	report, _ := protocol.OpenReport(r.m.annotation(node.AppliedAnnotation), r.reportKey)
	return report
}

// await waits for the latest plan to be acknowledged with one of the states.
func (r *testRun) await(states ...node.State) node.Report {
	r.m.t.Helper()
	var report node.Report
	r.m.g.Eventually(func() node.Report {
		report = r.report()
		return report
	}).Should(And(HaveField("Sequence", r.m.sequence), HaveField("State", BeElementOf(states))), r.m.reason)
	return report
}

func (m *machine) node() *corev1.Node {
	return must(admin.CoreV1().Nodes().Get(m.t.Context(), m.name, metav1.GetOptions{}))
}

func (m *machine) annotation(key string) string { return m.node().Annotations[key] }

func (m *machine) reason() string { return m.annotation(node.ReasonAnnotation) }

func (m *machine) annotate(key string, value *string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, must(json.Marshal(map[string]*string{key: value})))
	must(admin.CoreV1().Nodes().Patch(m.t.Context(), m.name, types.MergePatchType, patch, metav1.PatchOptions{}))
}

func isReady(n *corev1.Node) bool {
	return len(n.Status.Conditions) > 0 && n.Status.Conditions[0].Status == corev1.ConditionTrue
}

// cable is a machine's way to the API server, which a test can pull.
type cable struct {
	net.Listener
	mu     sync.Mutex
	pulled bool
	open   []net.Conn
}

func newCable(t *testing.T) *cable {
	c := &cable{Listener: must(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() {
		_ = c.Close()
		c.pull(true)
	})
	target := server.Env.ControlPlane.GetAPIServer().HostPort()
	go func() {
		for {
			near, err := c.Accept()
			if err != nil {
				return
			}
			c.connect(near, target)
		}
	}()
	return c
}

func (c *cable) connect(near net.Conn, target string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pulled {
		_ = near.Close()
		return
	}
	far := must(net.Dial("tcp", target))
	c.open = append(c.open, near, far)
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go pipe(near, far)
	go pipe(far, near)
}

func (c *cable) pull(pulled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pulled = pulled; pulled {
		for _, conn := range c.open {
			_ = conn.Close()
		}
		c.open = nil
	}
}

func (c *cable) isPulled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pulled
}
