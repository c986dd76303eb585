#!/bin/sh
# nodeup asks for containerd as soon as it has started it, to import the lab's images, and sleeps for 10 s if the socket is not there yet.
timeout 4 sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done'
# containerd's transfer service takes over twice the CPU time for an archive.
if [ "$*" = "--namespace k8s.io images import -" ]; then
  set -- --namespace k8s.io images import --local -
fi
exec /usr/bin/ctr "$@"
