package main

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// The heap is mostly caches that stay, and Go would let it grow to twice their size.
	leastGCPercent = 60
	// With less room than this, a small manager spends a quarter of a burst on collecting garbage.
	leastRoomBytes = 24 << 20
)

func gcPercent(liveBytes uint64) int {
	// The percentage is a second old, so a high one would let the heap overshoot as the caches first fill.
	return max(leastGCPercent, int(100*leastRoomBytes/max(liveBytes, 16<<20)))
}

// paceCollector keeps GOGC at what suits the heap's size. It never returns.
func paceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for current := 0; ; time.Sleep(time.Second) {
		metrics.Read(live)
		if wanted := gcPercent(live[0].Value.Uint64()); wanted != current {
			debug.SetGCPercent(wanted)
			current = wanted
		}
	}
}
