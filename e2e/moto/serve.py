"""Serves moto on loopback with its gaps bridged, and the names of its load balancers over DNS.

Usage: serve.py CHANNEL ADDRESS
CHANNEL is the kOps channel whose images EC2 offers. Each load balancer's name resolves to ADDRESS.
"""

import logging
import re
import sys
import threading
from pathlib import Path

from moto.autoscaling import urls as autoscaling_urls
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.ec2 import urls as ec2_urls
from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami
from moto.ec2.utils import random_ami_id
from moto.elbv2.models import elbv2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import names
from autoscaling_gaps import AutoScaling
from ec2_gaps import EC2

REGION = "us-east-1"
PORT = 5001


def register_images(channel: str) -> None:
    ec2 = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
    for owner, name in re.findall(r"name: (\d{12})/(ubuntu/\S+)", channel):
        image = Ami(
            ec2,
            random_ami_id(),
            name=name,
            owner_id=owner,
            public=True,
            architecture="arm64" if "-arm64-" in name else "x86_64",
            virtualization_type="hvm",
            root_device_type="ebs",
        )
        ec2.amis[image.id] = image


def load_balancer_names() -> set[str]:
    balancers = elbv2_backends[DEFAULT_ACCOUNT_ID][REGION].load_balancers
    return {balancer.dns_name.lower() for balancer in list(balancers.values())}


def main(channel: str, address: str) -> None:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    ec2_urls.url_paths.update(dict.fromkeys(ec2_urls.url_paths, EC2.dispatch))
    autoscaling_urls.url_paths.update(dict.fromkeys(autoscaling_urls.url_paths, AutoScaling.dispatch))
    register_images(Path(channel).read_text())
    threading.Thread(target=names.serve, args=(load_balancer_names, address), daemon=True).start()
    # moto is not thread-safe.
    make_server("127.0.0.1", PORT, DomainDispatcherApplication(create_backend_app), threaded=False).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
