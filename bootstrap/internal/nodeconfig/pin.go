package nodeconfig

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/kops/upup/pkg/fi"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"k8s.io/apimachinery/pkg/api/resource"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap/internal/problem"
)

// PinnedBase replaces the state store on a pinned node.
const PinnedBase = "/etc/capkops/nodeup"

// DockerConfigPath is where a pinned nodeup looks for the dockerconfig secret.
const DockerConfigPath = PinnedBase + "/secrets/dockerconfig"

// PinnedPath is where a pinned nodeup looks for its configuration.
func PinnedPath(group string) string {
	return PinnedBase + "/igconfig/node/" + group + "/nodeupconfig.yaml"
}

// Pin returns the configuration as a file from which nodeup can work, with a KopsConfig's changes.
func (c *Config) Pin(caBundle []byte, taints []bootstrapv1.Taint, settings *bootstrapv1.KubeletSettings) ([]byte, error) {
	fields := c.fields.clone()
	fields.section("CAs")[fi.CertificateIDCA] = string(caBundle)
	fields["configStore"] = map[string]any{"keypairs": "file://" + PinnedBase + "/pki", "secrets": "file://" + PinnedBase + "/secrets"}

	kubelet := fields.section("KubeletConfig")
	uninitialized := bootstrapv1.Taint{Key: clusterv1.NodeUninitializedTaint.Key, Effect: string(clusterv1.NodeUninitializedTaint.Effect)}
	kubelet["taints"] = mergeTaints(c.taints, append([]bootstrapv1.Taint{uninitialized}, taints...))
	if settings != nil {
		if err := mergeKubelet(kubelet, settings); err != nil {
			return nil, err
		}
	}
	content, err := yaml.Marshal(fields)
	if err != nil {
		return nil, fmt.Errorf("encoding the pinned configuration: %w", err)
	}
	return content, nil
}

// WithoutLifecycleHook keeps nodeup from ending with the completion of a warm pool's hook, which fails
// because a Machine's instance is not in kOps's autoscaling group. It takes what Pin has returned,
// where only a top-level field starts a line, and where the CAs come first.
func WithoutLifecycleHook(pinned []byte) []byte {
	return bytes.Replace(pinned, []byte("\nEnableLifecycleHook: true\n"), []byte("\n"), 1)
}

// TaintsWith returns the group's taints together with a KopsConfig's.
func (c *Config) TaintsWith(added []bootstrapv1.Taint) (taints []bootstrapv1.Taint) {
	for _, text := range mergeTaints(c.taints, added) {
		taints = append(taints, parseTaint(text))
	}
	return taints
}

func parseTaint(text string) bootstrapv1.Taint {
	keyAndValue, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(keyAndValue, "=")
	return bootstrapv1.Taint{Key: key, Value: value, Effect: effect}
}

// mergeTaints keeps one taint for each key and effect, since the API server refuses a Node with two.
func mergeTaints(existing []string, added []bootstrapv1.Taint) []string {
	taints := map[string]string{}
	for _, text := range existing {
		taint := parseTaint(text)
		taints[taint.Key+":"+taint.Effect] = text
	}
	for _, taint := range added {
		text := taint.Key
		if taint.Value != "" {
			text += "=" + taint.Value
		}
		taints[taint.Key+":"+taint.Effect] = text + ":" + taint.Effect
	}
	return slices.Sorted(maps.Values(taints))
}

// mergeKubelet relies on the settings having kOps's field names.
func mergeKubelet(kubelet document, settings *bootstrapv1.KubeletSettings) error {
	changes, err := documentOf(settings)
	if err != nil {
		return err
	}
	for name, enabled := range settings.FeatureGates {
		changes.section("featureGates")[name] = strconv.FormatBool(enabled)
	}
	for key, value := range changes {
		if entries, isMap := value.(map[string]any); isMap {
			maps.Copy(kubelet.section(key), entries)
		} else {
			kubelet[key] = value
		}
	}
	if why := kubeletFault(kubelet, changes); why != "" {
		return problem.New(bootstrapv1.InvalidConfigReason, "the kubelet would not start with the KopsConfig's and the group's settings together: %s", why)
	}
	return nil
}

// kubeletFault looks for what nodeup or the kubelet would refuse. It judges only what changes touch.
func kubeletFault(kubelet, changes document) string {
	touched := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return changes[key] != nil })
	}
	if touched("evictionHard", "evictionSoft", "evictionSoftGracePeriod") {
		if why := evictionFault(kubelet); why != "" {
			return why
		}
	}
	if why := valueFault(changes); why != "" {
		return why
	}
	reservesCPU := slices.ContainsFunc([]string{"kubeReserved", "systemReserved"}, func(key string) bool {
		reserved, _ := kubelet[key].(map[string]any)
		return reserved["cpu"] != nil
	})
	if changes.text("cpuManagerPolicy") == "static" && !reservesCPU {
		return "cpuManagerPolicy static needs a cpu in kubeReserved or systemReserved"
	}
	const high, low = "imageGCHighThresholdPercent", "imageGCLowThresholdPercent"
	if h, l := kubelet.numberOr(high, 85), kubelet.numberOr(low, 80); touched(high, low) && l >= h {
		return fmt.Sprintf("make %s (%d) less than %s (%d)", low, l, high, h)
	}
	const whole, critical = "shutdownGracePeriod", "shutdownGracePeriodCriticalPods"
	if w, c := kubelet.duration(whole), kubelet.duration(critical); touched(whole, critical) && c > w {
		return fmt.Sprintf("make %s (%s) at most %s (%s)", critical, c, whole, w)
	}
	return ""
}

// valueFault repeats the CRD's rules for a spec that comes from a file, and adds what they cannot say.
func valueFault(changes document) string {
	for _, choice := range [][]string{
		{"cpuManagerPolicy", "none", "static"},
		{"topologyManagerPolicy", "none", "best-effort", "restricted", "single-numa-node"},
	} {
		if value := changes.text(choice[0]); value != "" && !slices.Contains(choice[1:], value) {
			return fmt.Sprintf("make %s one of %q, not %q", choice[0], choice[1:], value)
		}
	}
	if changes.numberOr("maxPods", 1) < 1 || changes.numberOr("containerLogMaxFiles", 2) < 2 {
		return "make maxPods at least 1, and containerLogMaxFiles at least 2"
	}
	if size := changes.text("containerLogMaxSize"); size != "" && !isQuantity(size) {
		return fmt.Sprintf("write containerLogMaxSize like 10Mi, not %q", size)
	}
	return ""
}

func isQuantity(text string) bool {
	_, err := resource.ParseQuantity(text)
	return err == nil
}

var evictionSignal = regexp.MustCompile(`^((memory|allocatableMemory|pid)\.available|(nodefs|imagefs|containerfs)\.(available|inodesFree))$`)

func evictionFault(kubelet document) string {
	signals := map[string][]string{}
	for _, list := range []struct{ key, separator, example string }{
		{"evictionHard", "<", "memory.available<100Mi"},
		{"evictionSoft", "<", "memory.available<300Mi"},
		{"evictionSoftGracePeriod", "=", "memory.available=30s"},
	} {
		if kubelet.text(list.key) == "" {
			continue
		}
		for item := range strings.SplitSeq(kubelet.text(list.key), ",") {
			signal, value, _ := strings.Cut(item, list.separator)
			signal, value = strings.TrimSpace(signal), strings.TrimSpace(value)
			if !evictionSignal.MatchString(signal) || value == "" || list.separator == "<" && !isQuantity(strings.TrimSuffix(value, "%")) {
				return fmt.Sprintf("write each item of %s like %s, not %q", list.key, list.example, item)
			}
			signals[list.key] = append(signals[list.key], signal)
		}
	}
	for _, signal := range signals["evictionSoft"] {
		if !slices.Contains(signals["evictionSoftGracePeriod"], signal) {
			return fmt.Sprintf("give %s a period in evictionSoftGracePeriod", signal)
		}
	}
	return ""
}

func (d document) numberOr(key string, fallback int64) int64 {
	if number, ok := d[key].(int64); ok {
		return number
	}
	return fallback
}

func (d document) duration(key string) time.Duration {
	duration, _ := time.ParseDuration(d.text(key)) // Unset is zero to the kubelet too.
	return duration
}
