package bootstrap_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
)

func TestOnChangeIsCheckedAndChangesNoNode(t *testing.T) {
	t.Parallel()
	g, group := NewWithT(t), onlyGroup(t, source(cloud(t, "minimal-1.34")))
	with := func(asked bootstrapv1.FileOnChange) (*bootstrap.Node, error) {
		return group.Render(bootstrap.Request{Spec: spec{Files: []bootstrapv1.File{{Path: "/etc/motd", Content: "hello", OnChange: asked}}}})
	}
	plain := must(with(bootstrapv1.FileOnChange{}))
	for _, asked := range []bootstrapv1.FileOnChange{{Action: "None"}, {Action: "Reload", Unit: "chrony.service"}, {Action: "Restart", Unit: "backup@daily.timer"}} {
		g.Expect(with(asked)).To(Equal(plain))
	}
	for _, asked := range []bootstrapv1.FileOnChange{
		{Action: "restart", Unit: "a.service"}, {Unit: "a.service"}, {Action: "None", Unit: "a.service"}, {Action: "Reload"},
		{Action: "Restart", Unit: "chrony"}, {Action: "Restart", Unit: "reboot.target"}, {Action: "Restart", Unit: "--all.service"},
		{Action: "Restart", Unit: "a b.service"}, {Action: "Restart", Unit: "*.service"}, {Action: "Restart", Unit: strings.Repeat("a", 250) + ".service"},
	} {
		_, err := with(asked)
		g.Expect(err).To(beProblem(bootstrapv1.InvalidConfigReason, "spec.files[0]", "onChange"), "%v", asked)
	}
}
