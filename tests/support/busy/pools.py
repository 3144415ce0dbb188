"""The hardware, and the names that the generator and the checker share."""

from typing import NamedTuple

GPU, GPU_MEMORY, GPU_CORES = "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores"
DRIVER = "gpu.nvidia.com"
EXTENDED = GPU
"""The class of the claimed cards serves it, on the nodes that have no device plugin."""
DEVICES = f"{DRIVER}.deviceclass.resource.k8s.io/devices"
HOST, ZONE, RACK = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "example.com/rack"
BLOCK = "example.com/block"
POD_GROUP = "scheduling.x-k8s.io/pod-group"
TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
RANK = "batch.kubernetes.io/job-completion-index"
EXTENDED_STATUS = "extendedResourceClaimStatus"
SHARES_HELD = "hami.io/vgpu-devices-allocated"

CARD_MIB, CARD_CORES, CARD_ALLOCATIONS = 23034, 100, 10
"""Of a shared card."""


class Pool(NamedTuple):
    fraction: float
    cpus: int
    gib: int
    cards: int

    def nodes(self, size):
        return max(1, round(size * self.fraction))


POOLS = {
    "h100": Pool(0.35, 192, 1900, 8),
    "a100": Pool(0.20, 96, 1100, 8),
    "dra": Pool(0.15, 192, 1900, 8),  # Its cards are claimed.
    "l4": Pool(0.10, 48, 180, 4),  # Its cards are shared, through HAMi.
    "cpu": Pool(0.20, 64, 250, 0),
}
WHOLE_CARD_POOLS = ("h100", "a100")
