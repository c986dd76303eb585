package main

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestBursts(t *testing.T) {
	g := NewWithT(t)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.33")
	g.Expect(err).NotTo(HaveOccurred())
	cert, key, err := store.CA()
	g.Expect(err).NotTo(HaveOccurred())
	api := startAPIServer(t, testenv.Options{StandIns: []testenv.StandIn{{ClusterName: store.ClusterName, CACert: cert, CAKey: key}}})

	t.Run("store reads are the same for one Machine as for many", func(t *testing.T) {
		one, many := newBurst(t, api, store, "reads", "one", api.Endpoint()), newBurst(t, api, store, "reads", "many", api.Endpoint())
		one.add(1)
		many.add(50)
		start(t, api, "--namespace=reads", "--store-refresh-interval=1h")
		one.Eventually(one.unready).Should(BeEmpty())
		many.Eventually(many.unready).Should(BeEmpty())
		many.Expect(many.s3.Requests()).To(And(BeNumerically(">", 0), Equal(one.s3.Requests())))
	})

	t.Run("a dead store and a dead API server hold up no other cluster", func(t *testing.T) {
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		defer func() { _ = silent.Close() }()
		deadStore := newBurst(t, api, store, "dead", "store", api.Endpoint())
		deadStore.s3.SetFault(teststore.Hang)
		deadServer := newBurst(t, api, store, "dead", "server", clusterv1.APIEndpoint{Host: "127.0.0.1", Port: int32(silent.Addr().(*net.TCPAddr).Port)})
		healthy := newBurst(t, api, store, "dead", "healthy", api.Endpoint())
		for _, b := range []*burst{deadStore, deadServer, healthy} {
			b.add(40)
		}
		// A single worker that waited on either would need over three minutes to get past them.
		start(t, api, "--namespace=dead", "--kopsconfig-concurrency=1", "--cluster-concurrency=1")
		healthy.Eventually(healthy.unready).Should(BeEmpty())
		deadServer.Eventually(deadServer.unready).Should(BeEmpty())
		deadStore.Expect(deadStore.unready()).To(HaveLen(40))
	})

	for _, seed := range []uint64{1, 2} {
		t.Run(fmt.Sprint("faults with seed ", seed), func(t *testing.T) {
			runFaults(newBurst(t, api, store, fmt.Sprint("faults-", seed), "main", api.Endpoint()), rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

// chaos does harm to a burst, and keeps what is needed to judge the outcome.
type chaos struct {
	*burst
	random   *rand.Rand
	managers []*testenv.Process
	// wholeViews holds the user data of each state that the store has been in.
	wholeViews map[string]bool
}

func runFaults(b *burst, random *rand.Rand) {
	c := &chaos{burst: b, random: random, wholeViews: map[string]bool{b.current(): true}}
	c.managers = []*testenv.Process{c.startManager()}
	running := c.add(1)
	firstBoot := c.current()
	c.Eventually(c.unready).Should(BeEmpty())
	running.Spec.Bootstrap.DataSecretName, running.Spec.ProviderID = &running.Name, "test://running"
	c.Expect(c.api.Client.Update(c.t.Context(), running)).To(Succeed())
	readySince := c.readySince(running)

	faults := []func(){c.killManager, c.changeLeader, c.restartAPIServer, c.updateCluster, c.rotateCA}
	for _, fault := range []teststore.Fault{teststore.Hang, teststore.Fail, teststore.Throttle, teststore.Truncate} {
		faults = append(faults, func() { c.breakStore(fault) })
	}
	random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for _, fault := range faults {
		c.add(1 + random.IntN(8))
		fault()
		c.expectWholeViews()
	}

	c.Eventually(func() ([]string, error) {
		c.keepAManager()
		return c.unready()
	}).Should(BeEmpty())
	want := map[string][]string{running.Name: {firstBoot}}
	for i, final := 2, c.current(); i <= c.count; i++ {
		want[fmt.Sprint(c.cluster.Name, "-", i)] = []string{final}
	}
	c.Eventually(func() (bool, error) {
		c.keepAManager()
		c.expectWholeViews()
		data, err := c.data()
		return maps.EqualFunc(data, want, slices.Equal), err
	}).Should(BeTrue(), "each Machine must end with one Secret: the running one as it was provisioned, the others as the store now is")
	c.Expect(c.readySince(running)).To(Equal(readySince), "the running Machine lost Ready")
}

func (c *chaos) readySince(machine *clusterv1.Machine) time.Time {
	config := &bootstrapv1.KopsConfig{}
	c.Expect(c.api.Client.Get(c.t.Context(), client.ObjectKeyFromObject(machine), config)).To(Succeed())
	c.Expect(conditions.IsTrue(config, bootstrapv1.ReadyCondition)).To(BeTrue())
	return conditions.GetLastTransitionTime(config, bootstrapv1.ReadyCondition).Time
}

func (c *chaos) expectWholeViews() {
	data, err := c.data()
	c.Expect(err).NotTo(HaveOccurred())
	for name, values := range data {
		c.Expect(c.wholeViews[values[0]]).To(BeTrue(), "Secret %s matches no state that the store was ever in", name)
	}
}

func (c *chaos) startManager() *testenv.Process {
	return start(c.t, c.api, "--namespace="+c.cluster.Namespace, "--store-refresh-interval=300ms", "--leader-elect",
		"--leader-elect-namespace="+c.cluster.Namespace, "--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=500ms")
}

// keepAManager restarts one that has lost its lease, as a kubelet would.
func (c *chaos) keepAManager() {
	if c.managers = slices.DeleteFunc(c.managers, (*testenv.Process).Exited); len(c.managers) == 0 {
		c.managers = append(c.managers, c.startManager())
	}
}

func (c *chaos) await(done func() bool) {
	c.t.Helper()
	c.Eventually(func() bool {
		c.keepAManager()
		return done()
	}).Should(BeTrue())
}

// awaitRead waits until a manager is at the store.
func (c *chaos) awaitRead() {
	c.t.Helper()
	before := c.s3.Requests()
	c.await(func() bool { return c.s3.Requests() > before })
}

func (c *chaos) killManager() {
	for _, manager := range c.managers {
		manager.Kill()
	}
	c.awaitRead()
}

func (c *chaos) changeLeader() {
	c.awaitRead()
	leaders := c.managers
	c.managers = []*testenv.Process{c.startManager()}
	c.add(3)
	for _, leader := range leaders {
		leader.Kill()
	}
	c.awaitRead()
}

func (c *chaos) restartAPIServer() {
	c.Expect(c.api.Restart()).To(Succeed())
	c.Eventually(func() error { return c.list(&clusterv1.MachineList{}) }).Should(Succeed())
	c.awaitRead()
}

// breakStore lets some requests of a read through before it fails the rest.
func (c *chaos) breakStore(fault teststore.Fault) {
	var grace atomic.Int64
	grace.Store(c.random.Int64N(12))
	c.s3.SetFaultFunc(func(string) teststore.Fault {
		if grace.Add(-1) >= 0 {
			return teststore.NoFault
		}
		return fault
	})
	c.await(func() bool { return grace.Load() < 0 })
	c.add(3)
	c.expectWholeViews()
	c.s3.SetFault(teststore.NoFault)
	c.awaitRead()
}

// midRead makes a change between two requests of one read.
func (c *chaos) midRead(change func() error) {
	var left atomic.Int64
	left.Store(1 + c.random.Int64N(12))
	resume := make(chan struct{})
	c.s3.SetFaultFunc(func(string) teststore.Fault {
		if left.Add(-1) <= 0 {
			<-resume
		}
		return teststore.NoFault
	})
	defer close(resume)
	c.await(func() bool { return left.Load() <= 0 })
	c.Expect(change()).To(Succeed())
	c.wholeViews[c.current()] = true
}

func (c *chaos) updateCluster() {
	c.midRead(func() error {
		return c.store.Set(teststore.WorkerConfig("nodes"), 100+c.random.Int64N(100), "KubeletConfig", "maxPods")
	})
	c.add(2)
}

func (c *chaos) rotateCA() {
	var staged string
	for _, step := range []func() error{
		func() (err error) { staged, err = c.store.StageCA(); return err },
		c.store.ApplyCA,
		func() error { return c.store.PromoteCA(staged) },
		c.store.ApplyCA,
	} {
		c.midRead(step)
		c.add(2)
		c.expectWholeViews()
	}
}
