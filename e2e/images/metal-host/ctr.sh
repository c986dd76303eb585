#!/bin/sh
# nodeup asks for containerd as soon as it has started it, to import the lab's images, and sleeps for 10 s if the socket is not there yet.
timeout 4 sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done'
exec /usr/bin/ctr "$@"
