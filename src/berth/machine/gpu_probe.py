"""The job of `berth doctor --gpus`: it tries the cards from inside, and prints what it found.

Its arguments are for how many seconds to compute, and how many more MiB to ask for then.
"""

import errno
import os
import sys
import time

import msgspec

from berth.machine import nvidia_devices
from berth.machine.cuda import Cuda, CudaError
from berth.machine.mps import PIPES_VARIABLE

WORKING_MIB = 64


class Probe(msgspec.Struct):
    """What one job found."""

    visible: str
    granted: list[str]
    opened: list[str]
    """The cards' files that the device controller did not refuse."""
    refused: list[str]
    pipes: str
    has_cuda: bool = False
    seen: list[str] = []
    """UUIDs, without their prefixes."""
    error: str = ""
    got_more: bool | None = None


def _is_refused(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EPERM
    return False


def probe(seconds: float, more: int) -> Probe:
    files = {str(path): _is_refused(str(path)) for path, _ in nvidia_devices.present()}
    found = Probe(
        os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        [each for each in os.environ.get("BERTH_GPU_UUIDS", "").split(",") if each],
        [path for path, is_refused in files.items() if not is_refused],
        [path for path, is_refused in files.items() if is_refused],
        os.environ.get(PIPES_VARIABLE, ""),
    )
    try:
        cuda = Cuda()
    except OSError:
        time.sleep(seconds)  # Or the next job would get the same card.
        return found
    found.has_cuda = True
    try:
        devices = cuda.devices()
        found.seen = list(devices)
        if sorted(devices) != sorted(each.partition("-")[2] for each in found.granted):
            return found  # It may be another job's.
        for device in devices.values():
            cuda.prepare(device, WORKING_MIB << 20)
        found.got_more = cuda.can_allocate(more << 20) if more else None
        cuda.compute(seconds)
    except CudaError as error:
        found.error = str(error)
    return found


if __name__ == "__main__":
    print(msgspec.json.encode(probe(float(sys.argv[1]), int(sys.argv[2]))).decode())
