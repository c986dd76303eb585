package agent

import (
	"context"
	"errors"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/agent/packages"
	"github.com/capkops/capkops/internal/agent/patch"
	"github.com/capkops/capkops/internal/agent/upgrade"
)

func jobFor(env *job.Env, body node.Body) job.Job {
	controlPlane := env.Host.IsControlPlane()
	if controlPlane && (body.Configuration != nil || body.Live != nil || body.Packages != nil) {
		return refusal("this is a control-plane host, which capkops only reboots and patches: change it with kops rolling-update")
	}
	j := kindOf(env.Allowing(body.ApplyTimeoutSeconds), body)
	// A control-plane host issues its own certificates.
	if (j.Reboot || j.MayReboot) && !controlPlane {
		j.Prepare = append(j.Prepare, upgrade.CheckBoot(env))
	}
	return j
}

// kindOf is the one place that tells the kinds of job apart.
func kindOf(env *job.Env, body node.Body) job.Job {
	switch {
	case body.Patch != nil && (body.Configuration != nil || body.Packages != nil || body.Live != nil):
		return refusal("a patch cannot go with an upgrade, a live change or packages")
	case body.Patch != nil:
		return patch.Job(env, body.Patch)
	case body.Configuration != nil && body.Packages != nil:
		return refusal("a run cannot both upgrade the node and change its packages")
	case body.Live != nil && (body.Configuration != nil || body.Packages != nil || body.Reboot):
		return refusal("a live change cannot go with an upgrade, packages or a reboot")
	case body.Live != nil:
		return upgrade.LiveJob(env, body.Live, body.Units)
	case body.Configuration != nil:
		return upgrade.Job(env, body.Configuration, body.Upgrade, body.Units)
	case body.Packages != nil:
		return packages.Job(env, body.Packages)
	case body.Reboot:
		return job.Job{Reboot: true}
	}
	return refusal("it asks for nothing that this agent knows: upgrade the node first")
}

func refusal(reason string) job.Job {
	return job.Job{Prepare: []job.Step{{Doing: "checking the plan", Do: func(context.Context) error { return errors.New(reason) }}}}
}
