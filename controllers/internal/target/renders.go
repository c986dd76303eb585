package target

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/capkops/capkops/bootstrap"
)

// renderLifetime covers a burst. It has no bearing on the result, since a key holds all that a render depends on.
const renderLifetime = 10 * time.Second

// renders keeps recent user data, which is the same for all the Machines of a template.
type renders struct{ recent *cache.Expiring }

type renderKey struct {
	group   *bootstrap.Group
	request [sha256.Size]byte
}

func (r renders) render(group *bootstrap.Group, request bootstrap.Request) (*bootstrap.Node, error) {
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, fmt.Errorf("encoding the configuration: %w", err)
	}
	key := renderKey{group, sha256.Sum256(encoded)}
	if rendered, found := r.recent.Get(key); found {
		return rendered.(*bootstrap.Node), nil
	}
	rendered, err := group.Render(request)
	if err == nil {
		r.recent.Set(key, rendered, renderLifetime)
	}
	return rendered, err
}
