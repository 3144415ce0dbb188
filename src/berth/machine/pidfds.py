"""Descriptors of processes. `os` has these calls too, but not in conda's builds of Python."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
"""The same on x86, Arm, POWER, RISC-V and s390."""


@contextmanager
def opened(pid: int) -> Iterator[int]:
    """A descriptor that means this process and no later one, and is readable once it has ended."""
    handle = _call(_PIDFD_OPEN, pid, 0)
    try:
        yield handle
    finally:
        os.close(handle)


def send_signal(handle: int, number: int) -> None:
    _call(_PIDFD_SEND_SIGNAL, handle, number, 0, 0)


def require() -> None:
    """Raises OSError if the kernel is too old for them, or a sandbox forbids them."""
    try:
        with opened(os.getpid()) as handle:
            send_signal(handle, 0)
    except OSError as error:
        needs = "it needs pidfd_open and pidfd_send_signal, which came with Linux 5.3"
        raise OSError(f"{needs}: {error.strerror}") from None


def _call(*arguments: int) -> int:
    import ctypes  # Clients load this module too, and must start quickly.

    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
