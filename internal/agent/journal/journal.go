// Package journal is what the agent remembers on disk: its latest run, and the installed packages.
package journal

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
)

const (
	// Path is the journal's.
	Path = host.StateDir + "/journal.json"
	// ReservePath holds space that is given up when the disk is full.
	ReservePath = host.StateDir + "/reserve"
	reserveSize = 4 << 20
	// endPath is a symbolic link, which takes no disk block. It stands in for a journal that cannot be
	// written, so that a run reported as over does not begin after a restart.
	endPath = host.StateDir + "/end"

	journalFormat = 1
)

// Journal keeps the record on disk.
type Journal struct {
	disk    host.Disk
	changed func()

	mu      sync.Mutex
	record  Record
	unsaved bool
}

// Open reads the journal. changed is called after each change.
func Open(disk host.Disk, changed func()) (*Journal, error) {
	j := &Journal{disk: disk, changed: changed}
	content, err := disk.Read(Path)
	if errors.Is(err, fs.ErrNotExist) {
		j.record = Record{Format: journalFormat, State: node.StateIdle}
		return j, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &j.record)
	}
	if err == nil && j.record.Format != journalFormat {
		err = fmt.Errorf("it has format %d and this agent reads format %d", j.record.Format, journalFormat)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w: restore that file or replace the Machine", Path, err)
	}
	j.record.ReadEndMark(disk)
	return j, nil
}

// Get returns the record.
func (j *Journal) Get() Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.record
}

// Commit makes a change that must be on disk before anything acts on it. If that fails, there is no change.
func (j *Journal) Commit(change func(*Record) error) error {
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

// Note makes a change that is safe to lose, so that a full disk stops neither a rollback nor a report.
func (j *Journal) Note(change func(*Record)) {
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

func endMark(run string) string { return fmt.Sprintf("%.16x-", sha256.Sum256([]byte(run))) }

// ReadEndMark ends a run whose end the journal could not hold.
func (r *Record) ReadEndMark(disk host.Disk) {
	mark, _ := os.Readlink(disk.Path(endPath)) // There is seldom one.
	if state, marked := strings.CutPrefix(mark, endMark(r.Plan.Run)); marked && (r.Waiting() || r.State == node.StateRebooting) {
		r.Enter(node.State(state), "the run ended while "+Path+" could not be written: is the disk full?")
	}
}

// Flush reports whether the disk holds the record, after another try if it did not.
func (j *Journal) Flush() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unsaved = j.unsaved && j.write(j.record) != nil
	return !j.unsaved
}

func (j *Journal) adopt(next Record, unsaved bool) {
	if next.State != j.record.State || next.Reason != j.record.Reason {
		klog.InfoS("State changed", "run", next.Plan.Run, "state", next.State, "reason", next.Reason)
	}
	j.record, j.unsaved = next, unsaved
	j.changed()
}

func (j *Journal) write(r Record) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := j.disk.MakeDir(host.StateDir, 0o700); err != nil {
		return err
	}
	err = j.disk.Write(Path, content, host.Mode(0o600))
	if errors.Is(err, syscall.ENOSPC) && j.disk.Exists(ReservePath) && j.disk.Remove(ReservePath) == nil {
		err = j.disk.Write(Path, content, host.Mode(0o600))
	}
	return err
}

// Reserve sets space aside for the journal.
func (j *Journal) Reserve() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.disk.Exists(ReservePath) {
		return nil
	}
	if err := j.disk.MakeDir(host.StateDir, 0o700); err != nil {
		return err
	}
	return j.disk.Write(ReservePath, make([]byte, reserveSize), host.Mode(0o600))
}
