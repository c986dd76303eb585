// Package supported lists the clouds whose infrastructure capkops can generate and check.
package supported

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capkops/capkops/internal/cloud"
	"github.com/capkops/capkops/internal/cloud/aws"
	"github.com/capkops/capkops/internal/cloud/gce"
)

var clouds = []cloud.Cloud{aws.Cloud{}, gce.Cloud{}}

// Names are kOps's names for the clouds.
func Names() []string {
	var names []string
	for _, c := range clouds {
		names = append(names, c.Name())
	}
	return names
}

// Named finds a cloud by kOps's name for it.
func Named(name string) (cloud.Cloud, bool) {
	for _, c := range clouds {
		if c.Name() == name {
			return c, true
		}
	}
	return nil, false
}

// OfCluster finds the cloud that has this kind of infrastructure cluster.
func OfCluster(kind schema.GroupKind) (cloud.Cloud, bool) {
	for _, c := range clouds {
		if c.Kinds().Cluster.GroupKind() == kind {
			return c, true
		}
	}
	return nil, false
}

// OfMachine finds the cloud that has this kind of machine or pool, and the kind's version.
func OfMachine(kind schema.GroupKind) (cloud.Cloud, schema.GroupVersionKind, bool) {
	for _, c := range clouds {
		for _, known := range []schema.GroupVersionKind{c.Kinds().Machine, c.Kinds().Pool} {
			if !known.Empty() && known.GroupKind() == kind {
				return c, known, true
			}
		}
	}
	return nil, schema.GroupVersionKind{}, false
}
