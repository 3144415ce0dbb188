"""What a run does with each of its cards, added up from NVML's readings."""

from collections.abc import Sequence

from berth.host.jobs.values import GpuUse, GrantedGpu
from berth.machine.gpus import MOST_DISPLAY_MEMORY, Gpu, Process


def _listed(gpu: Gpu) -> Sequence[Process] | None:
    """None if the job's own may be missing."""
    return None if gpu.unlisted > MOST_DISPLAY_MEMORY else gpu.processes


def memory_of(gpu: Gpu, own: Sequence[Process], is_shared: bool) -> int | None:
    """None where the driver does not tell the job's from its neighbours'."""
    sizes = [each.memory for each in own if each.memory is not None]
    if (own or _listed(gpu) is not None) and len(sizes) == len(own):
        return sum(sizes)
    return None if is_shared else gpu.used or None


def _utilisation(gpu: Gpu, own: Sequence[Process], is_shared: bool) -> float | None:
    listed = _listed(gpu)
    if listed is not None and not own and (is_shared or all(it.is_display for it in listed)):
        return 0
    if not is_shared:
        return gpu.utilisation
    rates = [each.utilisation for each in own if each.utilisation is not None]
    # Under MPS, all work is put down to the server.
    if rates and not any(each.is_mps_client for each in own):
        return min(sum(rates), 1)
    return 0 if gpu.utilisation == 0 else None


def sampled(
    before: GpuUse | None,
    granted: GrantedGpu,
    gpu: Gpu,
    own: Sequence[Process],
    is_shared: bool,
    seconds: float,
) -> GpuUse:
    """With one more reading, which stands for the last `seconds`."""
    use = before or GpuUse(granted.index, utilisation=0)
    sizes = [it for it in (use.memory, memory_of(gpu, own, is_shared)) if it is not None]
    rate, total, mean = _utilisation(gpu, own, is_shared), use.sampled_seconds + seconds, None
    # A mean of only the readings that have a figure would be one of idle moments.
    if rate is not None and use.utilisation is not None:
        mean = use.utilisation + (rate - use.utilisation) * (seconds / total if total else 1)
    idle = use.idle_seconds + seconds if rate == 0 else 0
    return GpuUse(use.index, max(sizes, default=None), mean, idle, total)
