package nodestate

import (
	"maps"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/maintenance/record"
	"github.com/capkops/capkops/internal/maintenance/schedule"
	"github.com/capkops/capkops/internal/packages"
)

// longestLag counts from when a cache was last seen to lag. It outlasts the wait between two looks at a run.
const longestLag = time.Minute

// memory is what this process knows of one cluster beyond its caches. Losing it costs only requests.
type memory struct {
	// ahead holds, by objectKey, objects that were written or read afresh, for as long as a cache may lag.
	ahead *cache.Expiring
	// begun holds the IDs of the runs that this process has just begun.
	begun *cache.Expiring

	mu       sync.Mutex
	records  map[string]*parsedRecord
	table    parsedTable
	catalog  parsedCatalog
	verdicts schedule.Verdicts

	// roomMu is held while the room is worked out, so that runs which need it together share the work.
	roomMu sync.Mutex
	room   schedule.Room
	roomAt time.Time
}

type objectKey struct {
	kind reflect.Type
	name string
}

type parsedRecord struct {
	text   string
	record record.Record
	err    error
}

type parsedTable struct {
	text  string
	table schedule.Table
	err   error
}

type parsedCatalog struct {
	inputs  string
	catalog *packages.Catalog
}

func newMemory() *memory {
	return &memory{ahead: cache.NewExpiring(), begun: cache.NewExpiring(), records: map[string]*parsedRecord{}}
}

func keyOf(object client.Object) objectKey {
	return objectKey{reflect.TypeOf(object), object.GetName()}
}

// IsNewer reports whether a is a later resource version than b.
func IsNewer(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order > 0
}

func (m *memory) remember(object client.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ahead.Set(keyOf(object), laterOf(m, object), longestLag)
}

// replace is for what was read afresh. The API server is right even if its versions have gone back, as after a restore from backup.
func (m *memory) replace(object client.Object) { m.ahead.Set(keyOf(object), object, longestLag) }

// newest returns an object from a cache, or a later version that the cache has yet to see.
func newest[T client.Object](m *memory, cached T) T {
	later := laterOf(m, cached)
	if client.Object(later) != client.Object(cached) {
		m.remember(later)
	}
	return later
}

func laterOf[T client.Object](m *memory, object T) T {
	if known, ok := m.ahead.Get(keyOf(object)); ok && known.(T).GetUID() == object.GetUID() && IsNewer(known.(T).GetResourceVersion(), object.GetResourceVersion()) {
		return known.(T)
	}
	return object
}

// forgetOthers drops the records of nodes that are gone.
func (m *memory) forgetOthers(holders map[string]capi.Holder) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.records, func(name string, _ *parsedRecord) bool { return holders[name] == nil })
}

func (m *memory) recordOf(holder capi.Holder) (record.Record, error) {
	text, ok := holder.GetAnnotations()[bootstrapv1.MaintenanceAnnotation]
	if !ok {
		return record.Record{}, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	key := capi.Key(holder)
	parsed := m.records[key]
	if parsed == nil || parsed.text != text {
		parsed = &parsedRecord{}
		parsed.record, parsed.err = record.Read(holder)
		m.records[key] = parsed
	}
	// The cache's own string compares by its address, and keeps no copy alive.
	parsed.text = text
	return parsed.record, parsed.err
}

func (m *memory) tableOf(annotations map[string]string) (schedule.Table, error) {
	text := annotations[schedule.TableAnnotation]
	if text == "" {
		return schedule.ReadTable(annotations)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.table.text != text {
		m.table.text = text
		m.table.table, m.table.err = schedule.ReadTable(annotations)
	}
	return m.table.table, m.table.err
}
