"""What a job really used, beside what it asked for."""

import time
from collections.abc import Iterator

from berth.host.ipc.protocol import JobRow
from berth.host.jobs.values import GpuUse
from berth.model.resources import MEMORY, format_amount
from berth.model.times import format_duration
from berth.model.words import counted

_NAMED_IDLE_SECONDS = 60


def use_lines(row: JobRow) -> Iterator[tuple[str, str]]:
    """Each with its subject."""
    if row.started is None:
        return
    elapsed, limit = max((row.ended or time.time()) - row.started, 1e-3), row.time_limit_seconds
    yield (
        "Time",
        _time(elapsed) + (f" of its limit of {_time(limit)}" if limit else ", with no limit"),
    )
    if (used := row.used) is None:
        return
    if used.cpu_seconds is not None:
        share = min(used.cpu_seconds / elapsed / row.cpu_count, 1)
        cpus = counted(row.cpu_count, "CPU")
        yield "CPU", f"{_time(used.cpu_seconds)}, which is {share:.0%} of its {cpus}"
    if used.memory is not None:
        peak, asked = (format_amount(MEMORY, each) for each in (used.memory, row.memory))
        yield "Memory", f"at most {peak} of its {asked}"
    for gpu in used.gpus:
        if parts := list(_gpu_parts(gpu, row.gpu_memory)):
            yield f"GPU {gpu.index}", "; ".join(parts)


def _gpu_parts(gpu: GpuUse, share: int | None) -> Iterator[str]:
    if gpu.memory is not None:
        yield f"at most {gpu.memory:,} MiB of " + (
            f"its {share:,} MiB" if share else "a whole card"
        )
    if gpu.utilisation is not None:
        yield f"busy {gpu.utilisation:.0%} of the time" if gpu.utilisation else "never seen busy"
    if gpu.utilisation != 0 and gpu.idle_seconds >= _NAMED_IDLE_SECONDS:
        yield f"idle for the last {_time(gpu.idle_seconds)}"


def _time(seconds: float) -> str:
    return f"{round(seconds, 2):g}s" if seconds < 10 else format_duration(seconds)
