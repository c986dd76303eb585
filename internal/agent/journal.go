package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	stateDir    = "/var/lib/capkops"
	journalPath = stateDir + "/journal.json"
	savedDir    = stateDir + "/saved"
	// reservePath holds space that is given up when the disk is full.
	reservePath = stateDir + "/reserve"
	reserveSize = 4 << 20
	// endPath is a symbolic link, which takes no disk block. It stands in for a journal that cannot be
	// written, so that a run reported as over does not begin after a restart.
	endPath = stateDir + "/end"

	journalFormat  = 1
	rememberedRuns = 64
)

// record is what the agent remembers.
type record struct {
	Format int `json:"format"`
	// Plan is the latest that was accepted, and PlanDigest that of its annotation.
	Plan       node.Plan `json:"plan"`
	PlanDigest string    `json:"planDigest,omitempty"`
	// Earlier names the runs before the Plan's.
	Earlier []string `json:"earlier,omitempty"`

	State  node.State `json:"state"`
	Reason string     `json:"reason,omitempty"`
	// Body keeps only its ReportKey once the run has ended.
	Body node.Body `json:"body"`

	// Began and BootID say when the host began to change.
	Began  time.Time `json:"began,omitzero"`
	BootID string    `json:"bootID,omitempty"`
	// Modules are nodeup's kernel modules, as they were then.
	Modules []string `json:"modules,omitempty"`
	// Mixed is true while the host may hold both old and new files.
	Mixed bool `json:"mixed,omitempty"`
	// Successor is the digest of the new agent, once only its trial is left to do.
	Successor        string `json:"successor,omitempty"`
	SuccessorStarted bool   `json:"successorStarted,omitempty"`

	// Bystanders are the units of other packages that ran when a change of packages began.
	Bystanders []string `json:"bystanders,omitempty"`
	// Touched are the packages that a rollback must undo. The others are as in node.Report.
	Touched         []touchedPackage `json:"touched,omitempty"`
	PackagesChanged bool             `json:"packagesChanged,omitempty"`
	Culprit         string           `json:"culprit,omitempty"`
}

func (r record) waiting() bool {
	return r.State == node.StatePreparing || r.State == node.StatePrepared
}

func (r record) underWay() bool {
	return slices.Contains([]node.State{node.StateApplying, node.StateRollingBack, node.StateRebooting}, r.State)
}

func (r record) is(run string, uid types.UID) bool { return r.Plan.Run == run && r.Plan.NodeUID == uid }

func (r *record) enter(state node.State, reason string) {
	r.State, r.Reason = state, presentable(reason)
	if !r.waiting() && !r.underWay() {
		r.Body, r.Touched, r.Bystanders = node.Body{ReportKey: r.Body.ReportKey}, nil, nil
	}
}

// journal keeps the record on disk.
type journal struct {
	disk    host.Disk
	changed func()

	mu      sync.Mutex
	record  record
	unsaved bool
}

func openJournal(disk host.Disk, changed func()) (*journal, error) {
	j := &journal{disk: disk, changed: changed}
	content, err := disk.Read(journalPath)
	if errors.Is(err, fs.ErrNotExist) {
		j.record = record{Format: journalFormat, State: node.StateIdle}
		return j, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &j.record)
	}
	if err == nil && j.record.Format != journalFormat {
		err = fmt.Errorf("it has format %d and this agent reads format %d", j.record.Format, journalFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w: restore that file or replace the Machine", journalPath, err)
	}
	j.record.recallEnd(disk)
	return j, nil
}

func (j *journal) get() record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record
}

// commit makes a change that must be on disk before anything acts on it. If that fails, there is no change.
func (j *journal) commit(change func(*record) error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	next := j.record
	if err := change(&next); err != nil {
		return err
	}
	if err := j.write(next); err != nil {
		return err
	}
	j.adopt(next, false)
	return nil
}

// note makes a change that is safe to lose, so that a full disk stops neither a rollback nor a report.
func (j *journal) note(change func(*record)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	next := j.record
	change(&next)
	err := j.write(next)
	if err != nil {
		if next.State == node.StateFailed || next.State == node.StateCancelled {
			err = errors.Join(err, j.disk.Symlink(endMark(next.Plan.Run)+string(next.State), endPath))
		}
		klog.ErrorS(err, "Cannot write the journal; will try again")
	}
	j.adopt(next, err != nil)
}

func endMark(run string) string { return digestOf([]byte(run))[:32] + "-" }

// recallEnd ends a run whose end the journal could not hold.
func (r *record) recallEnd(disk host.Disk) {
	mark, _ := os.Readlink(disk.Path(endPath)) // There is seldom one.
	if state, marked := strings.CutPrefix(mark, endMark(r.Plan.Run)); marked && (r.waiting() || r.State == node.StateRebooting) {
		r.enter(node.State(state), "the run ended while "+journalPath+" could not be written: is the disk full?")
	}
}

// flush reports whether the disk holds the record, after another try if it did not.
func (j *journal) flush() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unsaved = j.unsaved && j.write(j.record) != nil
	return !j.unsaved
}

func (j *journal) adopt(next record, unsaved bool) {
	if next.State != j.record.State || next.Reason != j.record.Reason {
		klog.InfoS("State changed", "run", next.Plan.Run, "state", next.State, "reason", next.Reason)
	}
	j.record, j.unsaved = next, unsaved
	j.changed()
}

func (j *journal) write(r record) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := j.disk.MakeDir(stateDir, 0o700); err != nil {
		return err
	}
	err = j.disk.Write(journalPath, content, host.Mode(0o600))
	if errors.Is(err, syscall.ENOSPC) && j.disk.Exists(reservePath) && j.disk.Remove(reservePath) == nil {
		err = j.disk.Write(journalPath, content, host.Mode(0o600))
	}
	return err
}

// reserve sets space aside for the journal.
func (j *journal) reserve() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.disk.Exists(reservePath) {
		return nil
	}
	if err := j.disk.MakeDir(stateDir, 0o700); err != nil {
		return err
	}
	return j.disk.Write(reservePath, make([]byte, reserveSize), host.Mode(0o600))
}
