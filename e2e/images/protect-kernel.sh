#!/usr/bin/env bash
# Covers the kernel's machine-wide settings with plain copies, in this mount namespace. nodeup,
# the kubelet, systemd and Docker all write to them, and then change nothing but the copies.
set -euo pipefail

copies=$(mktemp -d)
mount -t tmpfs -o mode=755 tmpfs "$copies"
for directory in /proc/sys/*; do
  # Each network namespace has its own settings.
  [[ $directory != /proc/sys/net ]] || continue
  copy=$copies/${directory##*/}
  # Some settings cannot be read.
  cp --recursive --one-file-system "$directory" "$copies" 2>/dev/null || true
  if [[ $directory == /proc/sys/kernel ]]; then
    cat "$directory/random/uuid" >"$copy/random/boot_id"
    mount --bind "$directory/random/uuid" "$copy/random/uuid"
  fi
  mount --rbind "$copy" "$directory"
done
umount --lazy "$copies"
rmdir "$copies"

if [[ -e /proc/sysrq-trigger ]]; then
  mount --bind /dev/null /proc/sysrq-trigger
fi
mount -o remount,bind,ro /sys
