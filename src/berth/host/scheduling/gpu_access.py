"""How a job reaches its own cards, and no others: its variables, and the files denied it."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from berth.host.jobs.values import Grant
from berth.host.scheduling.workstation import Workstation
from berth.machine.mps import NO_PIPES, PIPES_VARIABLE
from berth.machine.nvidia_devices import DeviceNumber

_PIPES, _NO_PIPES = PIPES_VARIABLE.encode(), NO_PIPES.encode()


class GpuAccess(NamedTuple):
    """For one run."""

    always: dict[bytes, bytes]
    derived: dict[bytes, bytes]
    """Variables that a job which this one submits must not inherit."""
    denied: tuple[DeviceNumber, ...]


def access(
    machine: Workstation, grant: Grant, uid: int, env: Mapping[bytes, bytes], *, isolated: bool
) -> GpuAccess:
    uuids = [gpu.uuid for gpu in grant.gpus]
    own = [gpu for gpu in machine.gpus if gpu.uuid in uuids]
    # CUDA numbers the cards that it can open. MPS, MIG and a faulty card each upset that order.
    if machine.mps or any(it.is_instance or it.fault for it in (own if isolated else machine.gpus)):
        visible = uuids
    else:
        visible = [str(place if isolated else gpu.index) for place, gpu in enumerate(grant.gpus)]
    always = {
        b"CUDA_DEVICE_ORDER": b"PCI_BUS_ID",
        b"CUDA_VISIBLE_DEVICES": ",".join(visible).encode(),
        b"BERTH_GPU_UUIDS": ",".join(uuids).encode(),
    }
    derived = {}
    if grant.shared:
        limits = ",".join(f"{gpu.uuid}={gpu.memory}M" for gpu in grant.gpus)
        derived[b"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = limits.encode()
    if machine.mps and uuids:
        pipes = os.fsencode(machine.mps.pipes)
        if env.get(_PIPES, pipes) in (pipes, _NO_PIPES):  # Any other is the user's own MPS.
            derived[_PIPES] = pipes if machine.uses_mps(uid, grant.shared) else _NO_PIPES
    denied = machine.device_files.difference(*(gpu.files for gpu in own)) if isolated else ()
    return GpuAccess(always, derived, tuple(sorted(denied)))
