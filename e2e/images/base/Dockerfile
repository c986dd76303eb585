FROM lab-debian
COPY protect-kernel.sh /usr/local/sbin/
COPY base/journald.conf /etc/systemd/journald.conf.d/lab.conf
COPY base/containerd.service /etc/systemd/system/
COPY base/containerd.toml /etc/containerd/config.toml
COPY base/pods.conflist /etc/cni/net.d/
RUN mkdir -p /opt/cni/bin \
 && cp /usr/lib/cni/ptp /usr/lib/cni/host-local /usr/lib/cni/loopback /opt/cni/bin \
 && systemctl mask systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-modules-load.service \
      systemd-random-seed.service systemd-pstore.service sys-kernel-config.mount sys-kernel-debug.mount \
      sys-kernel-tracing.mount sys-fs-fuse-connections.mount dev-hugepages.mount getty.target console-getty.service \
      apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer \
 && systemctl reenable containerd.service \
 && rm -f /etc/machine-id
ENV container=docker
STOPSIGNAL SIGRTMIN+3
