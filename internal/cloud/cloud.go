// Package cloud is the interface behind which capkops keeps what it knows of one cloud and of its
// infrastructure provider, and what the implementations share. Package supported lists them.
package cloud

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// InfrastructureGroup is the API group of every provider's kinds.
const InfrastructureGroup = "infrastructure.cluster.x-k8s.io"

// Cloud is a cloud with its infrastructure provider. Only a Generator may call the cloud's API.
type Cloud interface {
	// Name is kOps's name for the cloud, and the scheme of its provider IDs.
	Name() string
	Kinds() Kinds
	// ClusterName names the Cluster that represents a kOps cluster.
	ClusterName(kopsName string) string
	NewGenerator(ctx context.Context, input Input) Generator
	// MarkReady gives an infrastructure cluster the status that the provider's machines wait for.
	MarkReady(cluster *unstructured.Unstructured) error
	// Check compares a machine or a pool with what kOps launches.
	Check(subject Subject) (Findings, error)
	// PoolRevision changes when the provider has given a pool new bootstrap data. It is empty if unknown.
	PoolRevision(pool *unstructured.Unstructured) string
	JoinHints() JoinHints
}

// Kinds are a provider's kinds, at the versions that capkops follows. Pool is empty if capkops knows none.
type Kinds struct {
	Cluster, Machine, MachineTemplate, Pool schema.GroupVersionKind
}

// JoinHints say what to try when an instance has no Node.
type JoinHints struct {
	// Identity is what kops-controller knows an instance by.
	Identity string
	// UserData is how to have the instance run its user data.
	UserData string
	// Network is what opens the way to the control plane.
	Network string
}

// SpecOf decodes the fields of a provider's object that T has. A nil object has none.
func SpecOf[T any](object *unstructured.Unstructured) (spec T, err error) {
	if object == nil {
		return spec, nil
	}
	content, err := json.Marshal(object.Object["spec"])
	if err == nil {
		err = json.Unmarshal(content, &spec)
	}
	if err != nil {
		return spec, fmt.Errorf("decoding %s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return spec, nil
}
