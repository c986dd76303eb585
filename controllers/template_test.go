package controllers_test

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/test/testenv"
)

func TestATemplateThatIsEditedInPlace(t *testing.T) {
	f := prepare(t, cloudStore).withAgent().adopt()
	deployment, templates := testenv.NewDeployment(f.cluster, "workers", 1, bootstrapv1.KopsConfigSpec{})
	f.create(append(templates, deployment)...)
	w := f.workersOf(deployment, 1)[0]
	f.joinWithAgent(w)
	upToDate := f.condition(w.config, bootstrapv1.UpToDateCondition)
	f.Eventually(upToDate).Should(isTrue())
	template := &bootstrapv1.KopsConfigTemplate{ObjectMeta: f.meta(deployment.Spec.Template.Spec.Bootstrap.ConfigRef.Name)}
	edit := func(spec bootstrapv1.KopsConfigSpec) {
		f.change(template, func() { template.Spec.Template.Spec = spec })
	}

	commands := bootstrapv1.KopsConfigSpec{PreNodeupCommands: []string{"true"}}
	edit(commands)
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.TemplateChangedReason, template.Name, "preNodeupCommands changes", "replace the Machine"))

	t.Log("A default that is spelled out is no difference")
	edit(bootstrapv1.KopsConfigSpec{ConfigSource: bootstrapv1.ConfigSourcePinned})
	f.Eventually(upToDate).Should(isTrue())

	files := bootstrapv1.KopsConfigSpec{Files: []bootstrapv1.File{{Path: "/etc/motd"}}}
	edit(files)
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.TemplateChangedReason, "copy the template's spec.template.spec"))
	f.change(w.config, func() { w.config.Spec = files })
	f.Eventually(upToDate).Should(And(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, node.UpgradeAnnotation), Not(HaveField("Message", ContainSubstring("Template")))))

	t.Log("A change that needs replacement stays drift, and says so")
	f.change(w.config, func() { w.config.Spec = commands })
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, template.Name, "an upgrade would be refused: preNodeupCommands changes"))

	t.Log("The first release would have recorded it as made")
	edit(commands)
	f.Expect(f.get(w.config)).To(Succeed())
	f.change(w.machine, func() {
		metav1.SetMetaDataAnnotation(&w.machine.ObjectMeta, node.ConfigurationAnnotation, w.config.Status.TargetConfiguration)
	})
	f.Eventually(upToDate).Should(is(metav1.ConditionFalse, bootstrapv1.DriftedReason, "an earlier upgrade", "preNodeupCommands changes"))
}
