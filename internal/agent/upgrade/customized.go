package upgrade

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/protocol"
)

// checkCustomized repeats the manager's refusal, which goes by an annotation that may be late or altered.
func (u *upgrade) checkCustomized(ctx context.Context) error {
	if err := u.recordFirstBoot(ctx); err != nil {
		return err
	}
	customized := u.Baseline.Customized()
	if u.from.Enrolled && u.from.Configuration == "" {
		// Only a plan tells an enrolled host which files are its hooks and file assets.
		customized = append(customized, u.Baseline.CustomizedAmong(slices.Concat(u.to.NodeupPaths, u.change.RemovePaths))...)
	}
	return refuseCustomized(customized)
}

func refuseCustomized(files []string) error {
	if len(files) > 0 {
		return errors.New(protocol.CustomizedRefusal(strings.Join(files, ", ")))
	}
	return nil
}

// recordFirstBoot cannot be left for later, because an upgrade changes the times of the files.
func (u *upgrade) recordFirstBoot(ctx context.Context) error {
	if u.from.Configuration == "" || u.Baseline.HasConfiguration() {
		return nil
	}
	err := job.Retry(ctx, u.Timing.Outage, u.Timing.Poll, func(ctx context.Context) error {
		finish, err := u.Host.Status(ctx, host.FinishUnit)
		if err == nil && finish.Daemon {
			return errors.New("the first boot's commands are still running: wait until " + host.FinishUnit + " has finished, or stop it")
		}
		return err
	})
	if err == nil {
		err = u.awaitHeldHooks(ctx)
	}
	if err != nil {
		return err
	}
	return u.Baseline.RecordFirstBoot(u.from)
}

func (u *upgrade) watchFiles(context.Context) error {
	if len(u.change.RunHooks) > 0 {
		u.recordCustomized = u.Baseline.Watch(u.settings())
	}
	return nil
}

func (u *upgrade) noteCustomized(context.Context) error {
	if u.recordCustomized == nil {
		return nil
	}
	return u.recordCustomized()
}
