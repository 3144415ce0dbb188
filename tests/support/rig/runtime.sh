#!/bin/bash
# Stands in for kubelet inside node.sh's fence: starts containerd there, and then kubelet.
set -euo pipefail
containerd --config "$RIG_FOLDER/containerd.toml" >"$RIG_FOLDER/containerd.log" 2>&1 &
until [ -S "$RIG_FOLDER/containerd.sock" ]; do
    kill -0 $!
    sleep .05
done
ctr -a "$RIG_FOLDER/containerd.sock" -n k8s.io images import --snapshotter native "$RIG_FOLDER/image.tar"
# The API server fetches logs from the node's host name.
exec "$RIG_KUBELET" "$@" --hostname-override localhost
