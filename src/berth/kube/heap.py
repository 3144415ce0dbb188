"""Keeping a process that runs for months no larger than what it holds."""

import ctypes
import ssl
import sys
from typing import Any

_LONGEST_TLS_RECORD = 16 * 1024


def trim() -> None:
    """Give freed memory back. glibc keeps it, so a process would stay as large as at its peak."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


class ExactReads(ssl.SSLObject):
    """For `SSLContext.sslobject_class`: a read allocates only as much as it returns.

    Event loops ask for 256 KiB, and `ssl` allocates that much and shrinks it. What is left splits
    a large free block, so the next read needs another, and the heap grows with the traffic.
    """

    def read(self, len: int = 1024, buffer: Any = None) -> Any:
        if buffer is not None:
            return super().read(len, buffer)
        record = bytearray(min(len, _LONGEST_TLS_RECORD))
        count: Any = super().read(len, record)
        return bytes(memoryview(record)[:count])
