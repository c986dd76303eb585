#!/usr/bin/env bash
# Covers the kernel's machine-wide settings with plain copies, in this mount namespace. nodeup,
# the kubelet, systemd and Docker all write to them, and then change nothing but the copies.
set -euo pipefail

copies=$(mktemp -d)
mount -t tmpfs -o mode=755 tmpfs "$copies"
for folder in /proc/sys/*; do
  # Each network namespace has its own settings.
  [[ $folder != /proc/sys/net ]] || continue
  copy=$copies/${folder##*/}
  # Some settings cannot be read.
  cp --recursive --one-file-system "$folder" "$copies" 2>/dev/null || true
  if [[ $folder == /proc/sys/kernel ]]; then
    cat "$folder/random/uuid" >"$copy/random/boot_id"
    mount --bind "$folder/random/uuid" "$copy/random/uuid"
  fi
  mount --rbind "$copy" "$folder"
done
umount --lazy "$copies"
rmdir "$copies"

if [[ -e /proc/sysrq-trigger ]]; then
  mount --bind /dev/null /proc/sysrq-trigger
fi
mount -o remount,bind,ro /sys
