package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
	"github.com/capkops/capkops/internal/yamlinput"
)

// awsObjects are the AWS provider's objects that capkops generate prints for a store.
type awsObjects struct{ cluster, machineTemplate *unstructured.Unstructured }

func generateAWSObjects(ctx context.Context, store *teststore.Store) (awsObjects, error) {
	read, err := generate.Read(ctx, bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName})
	if err != nil {
		return awsObjects{}, err
	}
	result, err := generate.Generate(ctx, read, generate.Options{})
	if result == nil {
		return awsObjects{}, err
	}
	values := map[string]string{}
	for _, variable := range result.Unset {
		values[variable.Name] = variable.Prefix + "0123456789abcdef0"
	}
	if result, err = generate.Generate(ctx, read, generate.Options{Values: values}); err != nil {
		return awsObjects{}, err
	}
	byKind := map[string]*unstructured.Unstructured{}
	for document, err := range yamlinput.Documents(result.YAML) {
		object := &unstructured.Unstructured{}
		if err := cmp.Or(err, json.Unmarshal(document, &object.Object)); err != nil {
			return awsObjects{}, err
		}
		byKind[object.GetKind()] = object
	}
	return awsObjects{cluster: byKind["AWSCluster"], machineTemplate: byKind["AWSMachineTemplate"]}, nil
}

func (a awsObjects) newMachine(cluster *clusterv1.Cluster, name string) (*unstructured.Unstructured, error) {
	return external.GenerateTemplate(&external.GenerateTemplateInput{
		Template: a.machineTemplate, TemplateRef: &corev1.ObjectReference{APIVersion: a.machineTemplate.GetAPIVersion(), Kind: a.machineTemplate.GetKind(), Name: a.machineTemplate.GetName()},
		Namespace: cluster.Namespace, Name: name, ClusterName: cluster.Name,
	})
}

func referenceTo(object *unstructured.Unstructured) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: object.GroupVersionKind().Group, Kind: object.GetKind(), Name: object.GetName()}
}

// confirmChecked fails unless the infrastructure check has run and passed for each config.
func confirmChecked(ctx context.Context, reader client.Reader) error {
	configs := &bootstrapv1.KopsConfigList{}
	if err := reader.List(ctx, configs); err != nil {
		return err
	}
	for i := range configs.Items {
		valid := conditions.Get(&configs.Items[i], bootstrapv1.InfrastructureValidCondition)
		if valid == nil || valid.Status != metav1.ConditionTrue {
			return fmt.Errorf("%s has not passed the infrastructure check: %v", configs.Items[i].Name, valid)
		}
	}
	return nil
}
