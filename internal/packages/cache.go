package packages

import (
	"encoding/binary"
	"sync"
)

// maxCacheSize bounds the memory of a Catalog's plans. It holds thousands of plans of a few
// packages, and about a hundred of the most that a bundle may have.
const maxCacheSize = 3 << 20

// planKey holds all that a plan depends on of a node. It starts with Plan.selected.
type planKey []byte

var keyBuffers = sync.Pool{New: func() any { return new(planKey) }}

// describe leaves out the labels themselves, since some are unique to a Machine.
func (k *planKey) describe(c *Catalog, n Node) {
	key := (*k)[:0]
	for _, r := range c.Requests {
		key = key.flag(r.matches(n.Labels))
	}
	key = key.flag(n.Joined).text(n.Architecture).text(n.KubeletVersion).text(n.Unsupported).count(len(n.Record.Installed))
	for i := range n.Record.Installed {
		p := &n.Record.Installed[i]
		key = key.text(string(p.Name)).text(string(p.Version)).text(p.Digest).text(string(p.Disruption)).count(len(p.Requires))
		for _, required := range p.Requires {
			key = key.text(string(required.Name)).text(string(required.MinVersion))
		}
	}
	key = key.count(len(n.Record.Failures))
	for _, f := range n.Record.Failures {
		key = key.text(string(f.Name)).text(f.Revision).text(f.Message)
	}
	if len(n.Halts) > 0 {
		for _, name := range c.names {
			key = key.text(n.Halts[name])
		}
	}
	*k = key
}

func (k planKey) count(n int) planKey { return binary.AppendUvarint(k, uint64(n)) }

func (k planKey) text(s string) planKey { return append(k.count(len(s)), s...) }

func (k planKey) flag(set bool) planKey {
	if set {
		return append(k, 1)
	}
	return append(k, 0)
}

// planCache shares plans among nodes that are alike.
type planCache struct {
	mutex sync.RWMutex
	plans map[string]*Plan
	size  int
}

func (c *planCache) get(key planKey) *Plan {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.plans[string(key)]
}

// add evicts in the map's random order. Callers visit the nodes in turn, so the plan that was used
// least recently is the one that they will want next.
func (c *planCache) add(key planKey, p *Plan) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.size += cachedSize(len(key), p)
	for oldKey, old := range c.plans {
		if c.size <= maxCacheSize {
			break
		}
		c.size -= cachedSize(len(oldKey), old)
		delete(c.plans, oldKey)
	}
	if c.plans == nil {
		c.plans = map[string]*Plan{}
	}
	c.plans[string(key)] = p
}

// cachedSize estimates, in bytes, what a plan and its key keep alive.
func cachedSize(keyLength int, p *Plan) int {
	const perPlan, perEntry, perChange, perRequirement, perProblem = 512, 224, 128, 32, 64
	// The plan holds the record's text, which the key repeats.
	size := perPlan + 2*keyLength + perEntry*len(p.entries) + perChange*len(p.Changes)
	for _, e := range p.entries {
		if e.installed != nil {
			size += perRequirement * len(e.installed.Requires)
		}
		if e.problem != nil {
			size += perProblem + len(e.problem.Message)
		}
	}
	return size
}
