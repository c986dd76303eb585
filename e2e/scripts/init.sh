#!/usr/bin/env bash
# Usage: init.sh STATE CACHE
# The lab's first process. It leaves the machine's file system for a Debian of its own, and runs Docker there.
set -euo pipefail

state=$1 cache=$2

if [[ ! ${JOINED_CGROUPS:-} ]]; then
  while read -r cgroup; do
    mkdir -p "$cgroup"
    if [[ $cgroup == /sys/fs/cgroup/cpuset/* ]]; then
      cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
      cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
    fi
    # By default all the lab's processes together would weigh as much as one other.
    [[ ! -e $cgroup/cpu.shares ]] || echo 4096 >"$cgroup/cpu.shares"
    echo $$ >"$cgroup/cgroup.procs"
  done <"$state/cgroups"
  JOINED_CGROUPS=1 exec unshare --cgroup "$0" "$@"
fi

debian=$(realpath "$state/cached/debian")
root=$state/root/merged

# /proc is still the machine's, so this is the ID by which the machine knows this process.
read -r -a stat </proc/self/stat
echo "${stat[0]} ${stat[21]}" >"$state/init"

mkdir -p "$state"/root/{upper,work,merged}
mount -t overlay overlay -o "lowerdir=$debian/extra:$debian/root,upperdir=$state/root/upper,workdir=$state/root/work" "$root"
mkdir -p "$root/lab" "$root$cache"
mount --bind "$state" "$root/lab"
mount --bind -o ro "$cache" "$root$cache"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs tmpfs "$root/run"

# A privileged container gets every device that the engine sees, so it sees no disks.
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
cp -a /dev/{null,zero,full,random,urandom,tty,kmsg,fd,stdin,stdout,stderr} "$root/dev"
mkdir "$root"/dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
ln -s pts/ptmx "$root/dev/ptmx"

# Mounted afresh in the lab's cgroup namespace, these show nothing above the lab.
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
  mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"
  mkdir "$root/sys/fs/cgroup/init"
  echo $$ >"$root/sys/fs/cgroup/init/cgroup.procs"
else
  mount -t tmpfs -o mode=755 tmpfs "$root/sys/fs/cgroup"
  findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS |
    while read -r target type options; do
      mkdir "$root$target"
      mount -t "$type" -o "${options%%,release_agent=*}" "$type" "$root$target"
    done
fi

cd "$root"
pivot_root . mnt
hash -r
umount --lazy /mnt
/lab/src/images/protect-kernel.sh
mount --make-rshared /

hostname lab
echo '127.0.0.1 localhost lab' >/etc/hosts
# Docker passes on to this address what containers ask of it. Only the lab's AWS has a server there.
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
ip link set lo up

# With container set, Docker loads no AppArmor profile into the kernel.
container=lab setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-mac_admin \
  dockerd --data-root /lab/docker --storage-driver overlay2 --exec-opt native.cgroupdriver=cgroupfs --bridge none &
wait $!
