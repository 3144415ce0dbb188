"""Real Kubernetes programs for tests, installed from conda-forge into `.tools/`.

`python -m tests.support.binaries` installs them ahead of time; otherwise first use does.
With `TEST_KUBERNETES=1.29` or another minor version, the tests run on that one. It may instead
name a folder such as `/opt/1.37`, whose `bin/` has the servers of a version that is not packaged.
"""

import asyncio
import fcntl
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CHOSEN = Path(os.environ.get("TEST_KUBERNETES", ""))
_OTHER = "" if _CHOSEN.is_absolute() else _CHOSEN.name
TOOLS = Path(__file__).parents[2] / ".tools" / _OTHER
PACKAGES = [
    *(f"kubernetes-{part} {_OTHER or '1.34'}.*" for part in ("server", "client")),
    "etcd",
    "kubernetes-helm",
]


def binary(name):
    """The path of `etcd`, `kube-apiserver`, `kubectl`, `helm` or another of their family."""
    install()
    own = _CHOSEN / "bin" / name
    return own if _CHOSEN.is_absolute() and own.exists() else TOOLS / "bin" / name


def minor_version():
    return int((_CHOSEN.name or "1.34").split(".")[1])


@functools.cache
def install():
    TOOLS.mkdir(parents=True, exist_ok=True)
    receipt, wanted = TOOLS / "installed", "\n".join(PACKAGES)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several test runs may start at once.
        if not receipt.exists() or receipt.read_text() != wanted:
            with ThreadPoolExecutor() as thread:  # The caller's may be running an event loop.
                thread.submit(asyncio.run, _download()).result()
            receipt.write_text(wanted)


async def _download():
    import rattler

    records = await rattler.solve(
        ["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, TOOLS, show_progress=False)


if __name__ == "__main__":
    install()
