//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capkops/capkops/e2e/internal/lab"
)

// launch is what a RunInstances request or a launch template asks for, by field. Devices go by
// their names and tags by their keys, so that their order does not matter.
type launch map[string]string

var (
	deviceField = regexp.MustCompile(`^(BlockDeviceMapping\.\d+)\.(.+)$`)
	tagField    = regexp.MustCompile(`^(TagSpecification\.\d+)\.(Tag\.\d+)\.Key$`)
	groupField  = regexp.MustCompile(`^(NetworkInterface\.1\.)?SecurityGroupId\.\d+$`)
)

func launchOf(request lab.Request) launch {
	sent := url.Values{}
	for name, values := range request.Parameters {
		if field, inTemplate := strings.CutPrefix(name, "LaunchTemplateData."); inTemplate || request.Action == "RunInstances" {
			sent[field] = values
		}
	}
	fields := launch{}
	var groups []string
	for name := range sent {
		device, tag := deviceField.FindStringSubmatch(name), tagField.FindStringSubmatch(name)
		switch {
		case device != nil:
			fields["Device["+sent.Get(device[1]+".DeviceName")+"]."+device[2]] = sent.Get(name)
		case tag != nil:
			fields["Tag["+sent.Get(tag[1]+".ResourceType")+"]."+sent.Get(name)] = sent.Get(tag[1] + "." + tag[2] + ".Value")
		case groupField.MatchString(name):
			groups = append(groups, sent.Get(name))
		case !strings.HasPrefix(name, "TagSpecification."):
			fields[name] = sent.Get(name)
		}
	}
	slices.Sort(groups)
	fields["SecurityGroups"] = strings.Join(slices.Compact(groups), ",")
	return fields
}

// sent returns a caller's successful requests for some actions that match, oldest first.
func sent(g Gomega, caller lab.Caller, matches func(lab.Request) bool, actions ...string) []lab.Request {
	requests, err := lab.Requests(caller)
	g.Expect(err).NotTo(HaveOccurred())
	return slices.DeleteFunc(requests, func(request lab.Request) bool {
		return request.Status != http.StatusOK || !slices.Contains(actions, request.Action) || !matches(request)
	})
}

func lastSent(g Gomega, caller lab.Caller, matches func(lab.Request) bool, actions ...string) lab.Request {
	requests := sent(g, caller, matches, actions...)
	g.Expect(requests).NotTo(BeEmpty(), "%s sent no such %v", caller, actions)
	return requests[len(requests)-1]
}

func withParameter(name, value string) func(lab.Request) bool {
	return func(request lab.Request) bool { return request.Parameters.Get(name) == value }
}

func forInstancesNamed(name string) func(lab.Request) bool {
	return func(request lab.Request) bool { return launchOf(request)["Tag[instance].Name"] == name }
}

var templateActions = []string{"CreateLaunchTemplate", "CreateLaunchTemplateVersion"}

// kopsTemplate is the launch template that kOps last sent for a group.
func (c awsCluster) kopsTemplate(group string) launch {
	return launchOf(lastSent(NewWithT(c.t), lab.ByKops, withParameter("LaunchTemplateName", group+"."+c.kops.Name), templateActions...))
}

// kopsGroup is the request with which kOps made a group's Auto Scaling group.
func (c awsCluster) kopsGroup(group string) url.Values {
	return lastSent(NewWithT(c.t), lab.ByKops, withParameter("AutoScalingGroupName", group+"."+c.kops.Name), "CreateAutoScalingGroup").Parameters
}

func (c awsCluster) kopsSubnets(group string) []string {
	return strings.Split(c.kopsGroup(group).Get("VPCZoneIdentifier"), ",")
}

// runRequest is the request with which the provider launched a Machine's instance.
func (c awsCluster) runRequest(machine clusterv1.Machine) lab.Request {
	return lastSent(NewWithT(c.t), lab.ByProvider, forInstancesNamed(machine.Spec.InfrastructureRef.Name), "RunInstances")
}

// expectLaunchAsKops checks that a Machine was launched in a subnet of its group, and as the group's
// launch template says but for machineDifferences and the further ones.
func (c awsCluster) expectLaunchAsKops(machine clusterv1.Machine, group string, further ...difference) launch {
	c.t.Helper()
	g, fields := NewWithT(c.t), launchOf(c.runRequest(machine))
	g.Expect(fields["NetworkInterface.1.SubnetId"]).To(BeElementOf(c.kopsSubnets(group)))
	g.Expect(unlisted(c.kopsTemplate(group), fields, slices.Concat(machineDifferences, further))).To(BeEmpty())
	return fields
}

// difference is a way in which the provider's launch may differ from kOps's. All but the reason
// are regular expressions, which match whole.
type difference struct{ field, kops, provider, reason string }

const (
	unset = "<unset>"
	// set matches any value but unset.
	set = `[^<].*`
)

// unlisted describes each field in which two launches differ in a way that is not listed.
func unlisted(kops, provider launch, listed []difference) []string {
	value := func(fields launch, name string) string {
		if value, found := fields[name]; found {
			return value
		}
		return unset
	}
	matches := func(pattern, text string) bool { return regexp.MustCompile("^(?:" + pattern + ")$").MatchString(text) }

	both := maps.Clone(kops)
	maps.Copy(both, provider)
	var found []string
	for _, name := range slices.Sorted(maps.Keys(both)) {
		theirs, ours := value(kops, name), value(provider, name)
		isListed := slices.ContainsFunc(listed, func(d difference) bool {
			return matches(d.field, name) && matches(d.kops, theirs) && matches(d.provider, ours)
		})
		if theirs != ours && !isListed {
			found = append(found, fmt.Sprintf("%s: kOps has %.80q, and the provider %.80q", name, theirs, ours))
		}
	}
	return found
}
