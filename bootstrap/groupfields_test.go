package bootstrap_test

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"sigs.k8s.io/yaml"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/generate"
	"github.com/capkops/capkops/internal/test/teststore"
)

// groupField is a way to set one field of kOps's InstanceGroupSpec.
type groupField struct {
	// value is the field's, in YAML.
	value string
	// beside is what else the spec needs for the field to mean anything.
	beside string
	// called is the field's name in a warning, if that is not the start of its path.
	called string
	// nodeup says that kOps puts the field, whole, into nodeup's configuration or the user data.
	nodeup bool
}

const (
	withMix    = "mixedInstancesPolicy: {onDemandAboveBase: 50}"
	withVolume = "volumes: [{device: /dev/xvdd, size: 20}]"
)

// groupFields has a value for each field, by its path in kOps's internal API. A field that holds
// others is walked into, unless it is listed here as a whole.
var groupFields = map[string]groupField{
	"manager": {value: "Karpenter"}, "role": {value: "Bastion"},
	"image": {value: "owner/other"}, "machineType": {value: "n2-standard-8"},
	"minSize": {value: "0"}, "maxSize": {value: "9"}, "autoscale": {value: "false"}, "autoscalePriority": {value: "5"},
	"subnets": {value: "[absent]"}, "zones": {value: "[us-test1-c]"}, "associatePublicIP": {value: "false"},
	"cloudLabels": {value: "{team: a}"}, "tenancy": {value: "dedicated"}, "cpuCredits": {value: "unlimited"},
	"maxPrice": {value: "'0.1'"}, "spotDurationInMinutes": {value: "60"}, "instanceInterruptionBehavior": {value: "stop"},
	"capacityRebalance": {value: "true"}, "suspendProcesses": {value: "[AZRebalance]"}, "instanceProtection": {value: "true"},
	"detailedInstanceMonitoring": {value: "true"}, "maxInstanceLifetime": {value: "48h"}, "gcpProvisioningModel": {value: "SPOT"},
	"additionalSecurityGroups": {value: "[sg-2]"}, "securityGroupOverride": {value: "sg-3"},
	"iam.profile": {value: "arn:aws:iam::123456789012:instance-profile/own"},

	"instanceMetadata.httpPutResponseHopLimit": {value: "7"}, "instanceMetadata.httpTokens": {value: "optional"},

	"rootVolume.size": {value: "50"}, "rootVolume.type": {value: "io2"},
	"rootVolume.iops":          {value: "4000", called: "rootVolumeIops"},
	"rootVolume.throughput":    {value: "200", called: "rootVolumeThroughput"},
	"rootVolume.optimization":  {value: "true", called: "rootVolumeOptimization"},
	"rootVolume.encryption":    {value: "false", called: "rootVolumeEncryption"},
	"rootVolume.encryptionKey": {value: "alias/own", beside: "rootVolume: {encryption: true}", called: "rootVolumeEncryptionKey"},

	"volumes.deleteOnTermination": {value: "false", beside: withVolume}, "volumes.device": {value: "/dev/xvde", beside: withVolume},
	"volumes.encrypted": {value: "false", beside: withVolume}, "volumes.key": {value: "alias/own", beside: withVolume},
	"volumes.iops": {value: "4000", beside: withVolume}, "volumes.throughput": {value: "200", beside: withVolume},
	"volumes.size": {value: "30", beside: withVolume}, "volumes.type": {value: "gp2", beside: withVolume},

	"mixedInstancesPolicy.instances":                  {value: "[m5.large, m5a.large]", beside: withMix},
	"mixedInstancesPolicy.instanceRequirements":       {value: "{cpu: {min: 2}}", beside: withMix},
	"mixedInstancesPolicy.onDemandAllocationStrategy": {value: "lowest-price", beside: withMix},
	"mixedInstancesPolicy.onDemandBase":               {value: "1", beside: withMix},
	"mixedInstancesPolicy.onDemandAboveBase":          {value: "0", beside: withMix},
	"mixedInstancesPolicy.spotAllocationStrategy":     {value: "diversified", beside: withMix},
	"mixedInstancesPolicy.spotInstancePools":          {value: "3", beside: withMix},

	"rollingUpdate.drainAndTerminate": {value: "false"}, "rollingUpdate.maxUnavailable": {value: "2"}, "rollingUpdate.maxSurge": {value: "2"},

	"externalLoadBalancers": {value: "[{loadBalancerName: own}]"}, "warmPool": {value: "{minSize: 1}"},
	"guestAccelerators.acceleratorCount": {value: "2", beside: "guestAccelerators: [{acceleratorType: nvidia-l4, acceleratorCount: 1}]"},
	"guestAccelerators.acceleratorType":  {value: "nvidia-tesla-t4", beside: "guestAccelerators: [{acceleratorType: nvidia-l4, acceleratorCount: 1}]"},

	"hooks":              {nodeup: true, value: "[{name: own.service, manifest: 'ExecStart=/bin/true'}]"},
	"fileAssets":         {nodeup: true, value: "[{name: own, path: /own, content: a}]"},
	"volumeMounts":       {nodeup: true, value: "[{device: /dev/xvdd, filesystem: ext4, path: /data}]"},
	"kubelet":            {nodeup: true, value: "{maxPods: 33}"},
	"containerd":         {nodeup: true, value: "{logLevel: debug}"},
	"packages":           {nodeup: true, value: "[nfs-common]"},
	"sysctlParameters":   {nodeup: true, value: "[fs.file-max=1]"},
	"nodeLabels":         {nodeup: true, value: "{team: a}"},
	"taints":             {nodeup: true, value: "['a=b:NoSchedule']"},
	"updatePolicy":       {nodeup: true, value: "external"},
	"additionalUserData": {nodeup: true, value: "[{name: own.sh, type: text/x-shellscript, content: 'true'}]"},
	"compressUserData":   {nodeup: true, value: "true"},
}

// fieldPaths walks a struct. The path of a list's field goes through its first element.
func fieldPaths(of reflect.Type, prefix string) (paths []string) {
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := field.Type
		for inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		if _, whole := groupFields[prefix+name]; whole || inner.Kind() != reflect.Struct {
			paths = append(paths, prefix+name)
		} else {
			paths = append(paths, fieldPaths(inner, prefix+name+".")...)
		}
	}
	return paths
}

// changeGroup rewrites a group with kOps's own codecs, and returns how to restore it.
func changeGroup(store *teststore.Store, group, beside, path, value string) (restore func()) {
	object := "instancegroup/" + group
	before := must(store.Read(object))
	decoded, _, err := kopscodecs.Decode(before, nil)
	check(err)
	ig := decoded.(*kops.InstanceGroup)
	check(yaml.UnmarshalStrict([]byte(beside), &ig.Spec))
	if path != "" {
		spec := must(runtime.DefaultUnstructuredConverter.ToUnstructured(&ig.Spec))
		var parsed any
		check(yaml.Unmarshal([]byte(value), &parsed))
		if outer, inner, nested := strings.Cut(path, "."); !nested {
			spec[path] = parsed
		} else if elements, isList := spec[outer].([]any); isList {
			elements[0].(fields)[inner] = parsed
		} else {
			merged := fields{}
			existing, _ := spec[outer].(fields)
			maps.Copy(merged, existing)
			merged[inner], spec[outer] = parsed, merged
		}
		ig.Spec = kops.InstanceGroupSpec{}
		check(yaml.UnmarshalStrict(must(yaml.Marshal(spec)), &ig.Spec))
	}
	check(store.Write(object, must(kopscodecs.ToVersionedYaml(ig))))
	return func() { check(store.Write(object, before)) }
}

// deliveredByNodeup goes by a bare-metal cluster, whose nodes' configuration kOps's own code makes from the group.
func deliveredByNodeup(t *testing.T, store *teststore.MetalStore, path string) bool {
	from := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName}
	before := render(t, from, "", spec{})
	field := groupFields[path]
	defer changeGroup(&store.Store, teststore.MetalGroup, field.beside, path, field.value)()
	after, err := tryRender(t, from, "", bootstrap.Request{})
	return err == nil && before.Configuration.Digest+string(before.UserData) != after.Configuration.Digest+string(after.UserData)
}

// fateOf says what generate does about a field, or nothing if it does nothing.
func fateOf(t *testing.T, store *teststore.Store, options generate.Options, path string) string {
	field := groupFields[path]
	run := func(path string) (*generate.Result, error) {
		beside := field.beside
		if options.Pools && beside != withMix {
			beside += "\n" + withMix
		}
		defer changeGroup(store, "nodes", beside, path, field.value)()
		return generate.Generate(t.Context(), must(generate.Read(t.Context(), source(store))), options)
	}
	before := must(run(""))
	after, err := run(path)
	if err != nil {
		return "refused: " + err.Error()
	}
	if string(before.YAML) != string(after.YAML) {
		return "carried"
	}
	outer, _, _ := strings.Cut(path, ".")
	names := regexp.QuoteMeta(strings.Join(slices.DeleteFunc([]string{path, outer, field.called}, func(name string) bool { return name == "" }), "\n"))
	loss := regexp.MustCompile(`go without (` + strings.ReplaceAll(names, "\n", "|") + `)( \(.*\))?: \w+ \w+`)
	if slices.ContainsFunc(after.Warnings, loss.MatchString) {
		return "warned of"
	}
	return ""
}

func TestNoSettingOfAGroupIsDroppedInSilence(t *testing.T) {
	g := NewWithT(t)
	paths := fieldPaths(reflect.TypeFor[kops.InstanceGroupSpec](), "")
	g.Expect(slices.Collect(maps.Keys(groupFields))).To(ConsistOf(paths), "every field of kOps's needs a value here")

	server := releases(t)
	bareMetal := metal(t, teststore.MetalOptions{Releases: server, Set: []string{"spec.assets.fileRepository=" + server.URL}})
	aws, gce := cloud(t, "minimal-1.34"), cloud(t, "minimal_gce")
	var refused []string
	for _, path := range paths {
		if groupFields[path].nodeup {
			g.Expect(deliveredByNodeup(t, bareMetal, path)).To(BeTrue(), "%s changes nothing on a node", path)
			continue
		}
		for name, fate := range map[string]string{
			"AWS":      fateOf(t, aws, generate.Options{}, path),
			"AWS pool": fateOf(t, aws, generate.Options{Pools: true}, path),
			"GCE":      fateOf(t, gce, generate.Options{}, path),
		} {
			t.Log(path, "on", name, "is", fate)
			g.Expect(fate).NotTo(BeEmpty(), "on %s, %s is not carried, delivered by nodeup or named in a warning that says what is lost", name, path)
			if strings.HasPrefix(fate, "refused") {
				refused = append(refused, fmt.Sprint(name, " ", path))
			}
		}
	}
	// A mistake in a value must not be taken for a refusal.
	g.Expect(refused).To(ConsistOf(
		"AWS manager", "AWS pool manager", "GCE manager", "AWS role", "AWS pool role", "GCE role",
		"AWS subnets", "AWS pool subnets", "GCE subnets", "AWS pool tenancy"))
}
