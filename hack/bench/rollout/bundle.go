package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
)

// The CRD's limits.
const (
	bundlePackages = 64
	packageFiles   = 32
	templateBytes  = 65536
	valueBytes     = 1024
)

const (
	bundleName = "largest"
	// packaged is the MachineDeployment that the KopsPackages select.
	packaged = "packaged"
	// Most packages render to nearly as much as a run can carry. The oversized ones take up the rest
	// of the bundle, and quote a value that JSON makes six times as long.
	oversizedPackages   = 8
	fittingPlaceholders = 17
	quotingPlaceholder  = "{{values.v|json}}"
)

func (o options) packagedMachines() int { return min(50, o.machines) }

func packageName(i int) bootstrapv1.PackageName { return bootstrapv1.PackageName(fmt.Sprint("p", i)) }

func newBundle(quotes int) *bootstrapv1.KopsPackageBundle {
	bundle := &bootstrapv1.KopsPackageBundle{ObjectMeta: named(bundleName), Spec: bootstrapv1.KopsPackageBundleSpec{Version: "1.0.0"}}
	for i := range bundlePackages {
		template := strings.Repeat("{{values.v}}", fittingPlaceholders)
		if i < oversizedPackages {
			template = strings.Repeat(quotingPlaceholder, quotes)
		}
		version := bootstrapv1.PackageVersion{Version: "1.0.0", Values: []bootstrapv1.PackageValue{{Name: "v", Pattern: ".*"}}}
		for file := range packageFiles {
			version.Files = append(version.Files, bootstrapv1.PackageFile{Path: bootstrapv1.PackagePath(fmt.Sprintf("/opt/p%d/f%d", i, file)), Template: template})
		}
		bundle.Spec.Packages = append(bundle.Spec.Packages, bootstrapv1.BundlePackage{Name: packageName(i), Versions: []bootstrapv1.PackageVersion{version}})
	}
	return bundle
}

// createLargestBundle bisects with real writes, because the limit is etcd's and a dry run does not reach it.
func (b *bench) createLargestBundle(ctx context.Context) (size int, err error) {
	admitted, refused := 1, templateBytes/len(quotingPlaceholder)+1
	for refused-admitted > 1 {
		quotes := (admitted + refused) / 2
		bundle := newBundle(quotes)
		err := b.API.Client.Create(ctx, bundle)
		if err == nil {
			admitted, err = quotes, b.API.Client.Delete(ctx, bundle)
		} else if tooLarge(err) {
			refused, err = quotes, nil
		}
		if err != nil {
			return 0, fmt.Errorf("finding the largest bundle: %w", err)
		}
	}
	encoded, err := json.Marshal(newBundle(admitted))
	if err != nil {
		return 0, err
	}
	return len(encoded), b.API.Create(ctx, newBundle(admitted))
}

// tooLarge also knows the words of etcd and of its client, which the API server passes on as internal errors.
func tooLarge(err error) bool {
	return apierrors.IsRequestEntityTooLargeError(err) || apierrors.IsInvalid(err) ||
		strings.Contains(err.Error(), "request is too large") || strings.Contains(err.Error(), "message larger than max")
}

// createPackages asks for every package on Machines whose window is closed: the manager must resolve
// the packages, but starts no run that would be counted with the rollout's.
func (b *bench) createPackages(ctx context.Context) error {
	if err := b.createPolicy(ctx, packaged, closedWindow()); err != nil {
		return err
	}
	if err := b.createDeployment(ctx, packaged, b.packagedMachines(), bootstrapv1.KopsConfigSpec{}); err != nil {
		return err
	}
	return concurrently(ctx, bundlePackages, func(ctx context.Context, i int) error {
		return b.API.Create(ctx, &bootstrapv1.KopsPackage{ObjectMeta: named(string(packageName(i))), Spec: bootstrapv1.KopsPackageSpec{
			ClusterName: clusterName, PackageName: packageName(i), Selector: selecting(packaged),
			Values: map[string]bootstrapv1.PackageText{"v": bootstrapv1.PackageText(strings.Repeat("<", valueBytes))},
		}})
	})
}

// awaitPackages returns how many packages wait to be installed, once the manager has refused all others.
func (b *bench) awaitPackages(ctx context.Context) (accepted int, err error) {
	err = b.await(ctx, time.Second, patience, func() (string, error) {
		list := &bootstrapv1.KopsPackageList{}
		if err := b.API.Client.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return "", err
		}
		accepted = 0
		for _, p := range list.Items {
			ready := meta.FindStatusCondition(p.Status.Conditions, bootstrapv1.ReadyCondition)
			progressing := p.Status.State == bootstrapv1.PackageProgressing
			if ready == nil || int(p.Status.SelectedNodes) != b.packagedMachines() || (!progressing && ready.Reason != bootstrapv1.PackageInvalidReason) {
				return fmt.Sprintf("KopsPackage %s is not resolved: it is %q on %d Machines: %s", p.Name, p.Status.State, p.Status.SelectedNodes, p.Status.Detail), nil
			}
			if progressing {
				accepted++
			}
		}
		return "", nil
	})
	return accepted, err
}
