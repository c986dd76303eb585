package maintenance

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/maintenance/decide"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/problem"
)

// work is what a request comes to for one Machine.
type work struct {
	body   node.Body
	target bootstrapv1.MaintenanceTarget
}

// vetter does the reading that decide.World.Schedule asks for.
type vetter struct {
	ctx context.Context
	*pass
}

func (vetter) RunID() string { return strings.ToLower(rand.Text()) }

func (v vetter) Vet(m *decide.Machine, request decide.Request) decide.Verdict {
	verdict, err := v.vet(v.ctx, m, request)
	if err == nil {
		return verdict
	}
	// An in-place update cannot be asked for again, so it waits for whatever a person can mend.
	if mendable := problem.From(err); mendable != nil && request.Source != bootstrapv1.SourceInPlaceUpdate {
		switch mendable.Reason {
		case bootstrapv1.VersionSkewReason, bootstrapv1.KubernetesVersionInvalidReason, bootstrapv1.ServedConflictReason:
			return decide.Verdict{Refused: mendable.Message}
		}
	}
	return decide.Verdict{Waits: err.Error()}
}

func (p *pass) vet(ctx context.Context, m *decide.Machine, request decide.Request) (decide.Verdict, error) {
	fresh, err := p.readMachine(ctx, m.Name)
	if err != nil {
		return decide.Verdict{}, err
	}
	if fresh == nil || stale(m, fresh) {
		return decide.Verdict{Waits: "the Machine or its Node has just changed"}, nil
	}
	m.Machine, m.Node = fresh.Machine, fresh.Node
	if verdict := p.world.Unfit(m, request); verdict != (decide.Verdict{}) {
		return verdict, nil
	}

	verdict := decide.Verdict{}
	switch request.Kind {
	case bootstrapv1.MaintenanceUpgrade:
		verdict, err = p.vetUpgrade(ctx, m, request)
	case bootstrapv1.MaintenancePackages:
		p.work[m.Name] = work{body: decide.PackagesBody(m)}
	case bootstrapv1.MaintenanceReboot:
		p.work[m.Name] = work{body: node.Body{Reboot: true}}
	}
	if err == nil && verdict == (decide.Verdict{}) {
		_, err = secrets.LoadSigningKey(ctx, p.Client, p.controlPlane)
	}
	return verdict, err
}

func stale(cached, fresh *decide.Machine) bool {
	if machineNews(cached.Machine, fresh.Machine) || !equality.Semantic.DeepEqual(cached.Labels, fresh.Labels) {
		return true
	}
	if cached.Node == nil || fresh.Node == nil {
		return cached.Node != fresh.Node
	}
	return requestsDiffer(cached.Node, fresh.Node) || healthDiffers(cached.Node, fresh.Node)
}

func (p *pass) vetUpgrade(ctx context.Context, m *decide.Machine, request decide.Request) (decide.Verdict, error) {
	provider, err := p.Targets.CloudProvider(ctx, p.controlPlane)
	if why := decide.CloudRefusal(provider); err != nil || why != "" {
		return decide.Verdict{Refused: why}, err
	}
	version, managed, err := p.Targets.Version(ctx, p.controlPlane, m.Machine)
	if err != nil {
		return decide.Verdict{}, err
	}
	// The cache behind Targets may not have seen the held version yet.
	if held := p.world.HeldVersion(m); managed && held != "" {
		version = held
	}

	config := &bootstrapv1.KopsConfig{}
	if err := p.Live.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: m.Spec.Bootstrap.ConfigRef.Name}, config); err != nil {
		return decide.Verdict{}, fmt.Errorf("reading the Machine's KopsConfig: %w", err)
	}
	configuration, err := p.Targets.Configuration(ctx, p.controlPlane, config, version)
	// A version that no new Machine could have comes first, since the other refusals advise replacement.
	tooNew := problem.From(err) != nil && problem.From(err).Reason == bootstrapv1.VersionSkewReason
	if why := decide.VersionRefusal(m.Node.Status.NodeInfo.KubeletVersion, version); why != "" && !tooNew {
		return decide.Verdict{Refused: why}, nil
	}
	if err != nil {
		return decide.Verdict{}, err
	}
	if decide.MendsDrift(request) && configuration.Digest == m.Annotations[node.ConfigurationAnnotation] {
		return decide.Verdict{Waits: "the drift is mended, and the KopsConfig has yet to say so"}, nil
	}
	p.work[m.Name] = work{
		body:   node.Body{Configuration: &configuration},
		target: bootstrapv1.MaintenanceTarget{Version: configuration.KubernetesVersion, Digest: configuration.Digest, Managed: managed},
	}
	return decide.Verdict{}, nil
}
