#!/usr/bin/env bash
# Starts a host, at each power-on and reboot.
set -euo pipefail

protect-kernel.sh

# Docker rewrites these at each start. A real host keeps its own.
umount /etc/hosts /etc/hostname /etc/resolv.conf
if [[ ! -s /etc/machine-id ]]; then
  rm -f /.dockerenv
  tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
  hostname >/etc/hostname
  echo '127.0.0.1 localhost' >/etc/hosts
fi

# systemd does this only outside a container. With Cilium, nodeup would add a unit for it, which systemd refuses.
mount -t bpf bpf /sys/fs/bpf

mount --make-rshared /
exec /sbin/init
