"""What kOps and the AWS provider need of Auto Scaling, and moto lacks."""

import uuid
from typing import override

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import FakeAutoScalingGroup
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult


class AutoScaling(AutoScalingResponse):
    def _group(self) -> FakeAutoScalingGroup:
        name = self._get_param("AutoScalingGroupName")
        if name not in self.autoscaling_backend.autoscaling_groups:
            raise ValidationError(f"AutoScalingGroup name not found - {name}")
        return self.autoscaling_backend.autoscaling_groups[name]

    def _trim_subnets(self) -> None:
        """The provider puts a space after each comma, which AWS accepts."""
        if subnets := self._get_param("VPCZoneIdentifier"):
            self.params["VPCZoneIdentifier"] = subnets.replace(" ", "")

    @override
    def create_auto_scaling_group(self) -> ActionResult:
        self._trim_subnets()
        result = super().create_auto_scaling_group()
        for hook in self._get_param("LifecycleHookSpecificationList", []):
            self.autoscaling_backend.create_lifecycle_hook(
                hook["LifecycleHookName"],
                self._group().name,
                hook["LifecycleTransition"],
                hook.get("HeartbeatTimeout"),
                hook.get("DefaultResult"),
            )
        return result

    @override
    def update_auto_scaling_group(self) -> ActionResult:
        """moto forgets a mixed instances policy that an update does not repeat."""
        self._trim_subnets()
        if not self._get_param("LaunchTemplate"):
            self.params.setdefault("MixedInstancesPolicy", self._group().mixed_instances_policy)
        return super().update_auto_scaling_group()

    @override
    def describe_lifecycle_hooks(self) -> ActionResult:
        """moto makes up a role and a queue for each hook, which the provider would keep trying to remove."""
        for hook in self.autoscaling_backend.lifecycle_hooks.values():
            vars(hook).update(role_arn=None, notification_target_arn=None)
        return super().describe_lifecycle_hooks()

    @override
    def describe_warm_pool(self) -> ActionResult:
        """For a missing group moto crashes, and kOps then retries for ten minutes."""
        self._group()
        return super().describe_warm_pool()

    @override
    def terminate_instance_in_auto_scaling_group(self) -> ActionResult:
        """moto launches the successor without the instance profile of its launch template."""
        group = next(
            group
            for group in self.autoscaling_backend.autoscaling_groups.values()
            if self._get_param("InstanceId") in (state.instance.id for state in group.instance_states)
        )
        result = super().terminate_instance_in_auto_scaling_group()
        assert group.ec2_launch_template
        profile = group.ec2_launch_template.get_version(group.launch_template_version).data["IamInstanceProfile"]
        for state in group.instance_states:
            if not state.instance.iam_instance_profile:
                group.ec2_backend.associate_iam_instance_profile(state.instance.id, profile["Name"])
        return result

    def start_instance_refresh(self) -> ActionResult:
        """Replaces every instance at once."""
        group = self._group()
        if old := [state.instance.id for state in group.instance_states]:
            group.ec2_backend.terminate_instances(old)
        group.instance_states = []
        group.set_desired_capacity(group.desired_capacity)
        return ActionResult({"InstanceRefreshId": str(uuid.uuid4())})

    def describe_instance_refreshes(self) -> ActionResult:
        self._group()
        return ActionResult({"InstanceRefreshes": []})
