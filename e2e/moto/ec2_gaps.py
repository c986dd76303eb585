"""What kOps and the AWS provider need of EC2, and moto lacks."""

from functools import partial
from ipaddress import IPv4Network
from typing import Any, override

from moto.core.responses import ActionResult
from moto.ec2.models.subnets import Subnet
from moto.ec2.responses import EC2Response
from moto.ec2.utils import parse_user_data
from moto.elbv2.models import elbv2_backends

PLACEHOLDER_RANGE = IPv4Network("192.0.2.0/24")


def ipv6_associations(subnet: Subnet) -> list[dict[str, Any]]:
    """moto nests the state once too often, so no client sees that a subnet has an IPv6 range."""
    return list(subnet.ipv6_cidr_block_associations.values())


Subnet.ipv6_cidr_block_association_set = property(ipv6_associations)  # type: ignore[method-assign, assignment]


class EC2(EC2Response):
    @override
    def describe_reserved_instances_offerings(self) -> ActionResult:
        """kOps picks its default instance type from these. moto offers only three other types."""
        instance_type = self._get_param("InstanceType")
        offered = self.ec2_backend.describe_instance_type_offerings(
            "availability-zone", {"instance-type": [instance_type]}
        )
        offerings = [{"InstanceType": instance_type, "AvailabilityZone": o["Location"]} for o in offered]
        return ActionResult({"ReservedInstancesOfferings": offerings})

    @override
    def describe_network_interfaces(self) -> ActionResult:
        """kOps finds the API server's addresses on the interfaces of its load balancer."""
        self._add_load_balancer_interfaces()
        filters = self._filters_from_querystring()
        types = filters.pop("interface-type", None)
        interfaces = self.ec2_backend.get_all_network_interfaces(self._get_param("NetworkInterfaceIds", []), filters)
        return ActionResult({"NetworkInterfaces": [i for i in interfaces if not types or i.interface_type in types]})

    def _add_load_balancer_interfaces(self) -> None:
        present = {(i.description, i.subnet.id) for i in self.ec2_backend.enis.values()}
        for balancer in elbv2_backends[self.current_account][self.region].load_balancers.values():
            description = f"ELB net/{balancer.name}/{balancer.arn.rpartition('/')[2]}"
            for subnet in balancer.subnets:
                if (description, subnet.id) not in present:
                    interface = self.ec2_backend.create_network_interface(
                        subnet,
                        private_ip_address="",
                        description=description,
                        ipv6_address_count=int(balancer.ip_address_type == "dualstack"),
                    )
                    interface.interface_type = "network_load_balancer"

    @override
    def create_subnet(self) -> ActionResult:
        result = super().create_subnet()
        for subnet in self.ec2_backend.describe_subnets():
            # kOps panics on a subnet without these options.
            self._name_options(subnet.id)
            if subnet.cidr.version == 6:
                # moto can neither count the addresses of a /64, nor launch an instance that has no IPv4 address.
                vars(subnet).update(
                    cidr=PLACEHOLDER_RANGE,
                    _available_ip_addresses=PLACEHOLDER_RANGE.num_addresses,
                    _base_avail_ip_iterator=partial(iter, PLACEHOLDER_RANGE.hosts()),
                )
        return result

    @override
    def modify_subnet_attribute(self) -> ActionResult:
        options = self._name_options(self._get_param("SubnetId"))
        for option, parameter in {
            "HostnameType": "PrivateDnsHostnameTypeOnLaunch",
            "EnableResourceNameDnsARecord": "EnableResourceNameDnsARecordOnLaunch.Value",
            "EnableResourceNameDnsAAAARecord": "EnableResourceNameDnsAAAARecordOnLaunch.Value",
        }.items():
            options[option] = self._get_param(parameter, options.get(option))
        return super().modify_subnet_attribute()

    def _name_options(self, subnet_id: str) -> dict[str, str | bool | None]:
        attributes = vars(self.ec2_backend.get_subnet(subnet_id))
        options: dict[str, str | bool | None] = attributes.setdefault(
            "private_dns_name_options_on_launch", {"HostnameType": "ip-name"}
        )
        return options

    @override
    def create_launch_template(self) -> ActionResult:
        self._drop_instance_store()
        return super().create_launch_template()

    @override
    def create_launch_template_version(self) -> ActionResult:
        """moto decodes the user data of only the first version."""
        data = self._drop_instance_store()
        data["UserData"] = parse_user_data(data.get("UserData"))
        return super().create_launch_template_version()

    def _drop_instance_store(self) -> dict[str, Any]:
        """moto cannot launch from a template with a device that is not EBS."""
        data: dict[str, Any] = self._get_param("LaunchTemplateData")
        data["BlockDeviceMappings"] = [m for m in data.get("BlockDeviceMappings", []) if "Ebs" in m]
        return data

    @override
    def describe_launch_template_versions(self) -> ActionResult:
        if self._get_param("MaxVersion") == "$Latest":
            del self.params["MaxVersion"]
        return super().describe_launch_template_versions()

    def delete_launch_template_versions(self) -> ActionResult:
        """The versions stay, because moto numbers them by their position."""
        template = self.ec2_backend.get_launch_template(self._get_param("LaunchTemplateId"))
        deleted = [{"LaunchTemplateId": template.id, "VersionNumber": v} for v in self._get_param("Versions")]
        return ActionResult({"SuccessfullyDeletedLaunchTemplateVersions": deleted})
