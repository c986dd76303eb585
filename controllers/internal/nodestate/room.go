package nodestate

import (
	"context"
	"maps"
	"time"

	"github.com/capkops/capkops/internal/maintenance/run"
	"github.com/capkops/capkops/internal/maintenance/schedule"
)

// roomLifetime is short beside the time that a Node's status takes to show that it is down.
const roomLifetime = time.Second

// KeepRoom offers the runs what the scheduler has seen of the whole cluster.
func (s *Scope) KeepRoom(room schedule.Room, at time.Time) {
	s.memory.roomMu.Lock()
	defer s.memory.roomMu.Unlock()
	if !at.Before(s.memory.roomAt) {
		s.memory.room, s.memory.roomAt = room, at
	}
}

// AddRoom completes the input of the Scope's one run. It reads the whole cluster only if nobody just has.
func (s *Scope) AddRoom(ctx context.Context, in *run.Input) error {
	s.memory.roomMu.Lock()
	defer s.memory.roomMu.Unlock()
	if s.client.Clock.Since(s.memory.roomAt) < roomLifetime && s.memory.room.AddTo(in) {
		return nil
	}
	whole := *s
	whole.Packages, whole.packagesRead = nil, false
	if err := whole.ReadHolders(ctx); err != nil {
		return err
	}
	if err := whole.ReadNodes(ctx); err != nil {
		return err
	}
	maps.Copy(whole.Holders, s.Holders)
	maps.Copy(whole.Nodes, s.Nodes)
	snapshot, err := whole.Snapshot(ctx)
	if err != nil {
		return err
	}
	s.memory.room, s.memory.roomAt = schedule.RoomOf(&snapshot.Snapshot), snapshot.Now
	s.memory.room.AddTo(in)
	return nil
}
