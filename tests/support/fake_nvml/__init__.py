"""Stand-ins in C for NVIDIA's shared libraries, and the file of cards that they answer from.

A card is a dict with a `uuid` and a `bus`, and any of:

    memory, reserved    MiB; a `memory` of None is unified memory
    unlisted            MiB that are used beyond what the processes have
    compute, graphics, mps
                        its processes, each `(pid, MiB or None)` or `(pid, MiB, percent busy)`
    mode                NVML's compute mode
    minor, file         of its device file, and a path at which the libraries try to open that
    mig                 its instances: cards with a `gi` and perhaps a `ci`, or None for a gap
    nvlinks             each link's remote: a bus, `(domain, bus, device)`, or None if it is down
    refuse              by C function, or for "all", the name of an error such as "NO_PERMISSION"
"""

import functools
import hashlib
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pynvml

from tests.support.binaries import TOOLS

SWITCH, HIDDEN_SWITCH = (0, 0xC0, 0), (0xFFFFFFFF, 0xFF, 0xFF)
EXCLUSIVE, PROHIBITED = (
    pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
    pynvml.NVML_COMPUTEMODE_PROHIBITED,
)
_SOURCES = Path(__file__).parent
_LIBRARIES = {"libnvidia-ml.so.1": "nvml.c", "libcuda.so.1": "cuda.c"}
_LISTS = "compute", "graphics", "mps"


@functools.cache
def libraries():
    """Their folder, for LD_LIBRARY_PATH. They are compiled on first use."""
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.glob("*.[ch]")))
    folder = TOOLS.resolve() / "fake-nvml" / hashlib.sha256(sources).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in _LIBRARIES.items():
        if not (folder / name).exists():
            new = folder / f"{name}.{os.getpid()}"
            flags = "-shared", "-fPIC", "-Wall", "-Wno-unused-function"
            subprocess.run(["cc", *flags, "-o", new, _SOURCES / source], check=True)
            new.replace(folder / name)
    return folder


def describe(cards):
    """The text of the file that FAKE_GPUS names."""
    lines = [(0, "version", "580.0"), (0, "count", len(cards))]
    devices = [{"minor": place, "domain": 0xFFFF} | card for place, card in enumerate(cards)]
    for number, given in enumerate(devices, 1):  # It grows by the instances.
        card = {"name": "Fake 16G", "memory": 16384, "mode": 0} | given
        own = []
        if (instances := card.pop("mig", None)) is not None:
            own.append(("mig", 1))
            for instance in instances:
                devices += [{"ci": 0, "parent": number} | instance] if instance else []
                own.append(("instance", len(devices) if instance else 0))
        lists = [(name, each) for name in _LISTS for each in card.pop(name, ())]
        own += [(name, _process(*each)) for name, each in lists]
        sizes = {pid: size or 0 for _, (pid, size, *_) in lists}
        own.append(("used", sum(sizes.values()) + card.pop("unlisted", 0)))
        own += [("nvlink", _link(each, card.get("domain"))) for each in card.pop("nvlinks", ())]
        for call, error in card.pop("refuse", {}).items():
            own.append((f"refuse:{call}", getattr(pynvml, f"NVML_ERROR_{error}")))
        lines += [(number, key, value) for key, value in (*own, *card.items()) if value is not None]
    return "".join(f"{number} {key} {value}\n" for number, key, value in lines)


def write(path, cards):
    (new := path.with_suffix(".new")).write_text(describe(cards))
    new.chmod(0o666)  # A job's CUDA adds its contexts.
    new.replace(path)


def uuid(number, prefix="GPU"):
    """One of the real form, which CUDA needs."""
    return f"{prefix}-{number:08x}-0000-4000-8000-0123456789ab"


@contextmanager
def process_named(folder, name, *flags):
    """Its id."""
    (program := folder / name).unlink(missing_ok=True)
    program.symlink_to("/bin/sh")
    with subprocess.Popen([program, "-c", "read _", *flags], stdin=subprocess.PIPE) as process:
        yield process.pid


@contextmanager
def mps_control(pipes, *flags):
    """What can be seen of a running control daemon."""
    pipes.mkdir(exist_ok=True)
    with process_named(pipes, "nvidia-cuda-mps-control", *flags) as pid:
        (file := pipes / "nvidia-cuda-mps-control.pid").write_text(f"{pid}\n")
        try:
            yield
        finally:
            file.unlink()


def _process(pid, size, percent=0):
    return f"{pid} {-1 if size is None else size} {percent}"


def _link(remote, domain):
    address = (domain, remote, 0) if isinstance(remote, int) else remote or (0, 0, 0)
    kind = pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH if remote in (SWITCH, HIDDEN_SWITCH) else 0
    return " ".join(map(str, (int(remote is not None), kind, *address)))
