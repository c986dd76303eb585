#!/bin/busybox sh
# shellcheck shell=dash
# Stands in for Kubernetes' go-runner, which runs its command and copies the output to a file.
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
