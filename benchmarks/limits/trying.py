"""One try of a case, in this process or in a capped one."""

import multiprocessing
import resource
import signal
import tempfile
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import berth
from benchmarks.limits.cases import Try, peak_mebibytes
from berth.host.jobs.values import HostError
from berth.kube.api.errors import ConfigError

MEMORY_CAP, SECONDS_CAP = 6 << 30, 240
TINY = 8


def written(case, size, path):
    content = case.write(size)
    with path.open("wb" if isinstance(content, bytes) else "w") as file:
        file.writelines([content] if isinstance(content, str | bytes) else content)
    return path


def told(reader, path):
    seconds, peak = time.process_time(), peak_mebibytes()
    try:
        said = reader(path)
    except (berth.InputError, ConfigError, HostError) as error:
        said = f"refused: {error}"
    except MemoryError:
        said = "died: out of memory"
    if isinstance(said, Try):
        return said
    return Try(str(said), time.process_time() - seconds, peak_mebibytes() - peak)


def try_capped(reader, tiny, path):
    """A daemon that the reader starts inherits the caps."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
    signal.alarm(2 * SECONDS_CAP)  # A hang takes no CPU time.
    told(reader, tiny)
    return told(reader, path)


def attempt(case, size):
    with tempfile.TemporaryDirectory() as folder:
        paths = (
            written(case, TINY, Path(folder, "tiny")),
            written(case, size, Path(folder, "input")),
        )
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as child:
            try:
                return child.submit(try_capped, case.read, *paths).result()
            except BrokenExecutor:
                return Try("died: out of time or memory", float("inf"), 0)
