package testenv

import (
	"errors"
	"os"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// tune spares the servers work that no test depends on. Many of them share a few cores in a run of the tests.
func tune(env *envtest.Environment) {
	env.ControlPlane.GetAPIServer().Configure().Set("enable-priority-and-fairness", "false")
	env.ControlPlane.Etcd.Configure().Set("unsafe-no-fsync", "true")
}

var environment sync.Mutex

// withOneThread has the processes that start creates run Go code on one thread, so that none spins
// while it waits for work. envtest gives a process no environment but this one's.
func withOneThread(start func() error) error {
	const name = "GOMAXPROCS"
	environment.Lock()
	defer environment.Unlock()
	if _, chosen := os.LookupEnv(name); chosen {
		return start()
	}
	return errors.Join(os.Setenv(name, "1"), start(), os.Unsetenv(name))
}
