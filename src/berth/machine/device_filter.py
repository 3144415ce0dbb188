"""The device controller of cgroup v2, which has no files: it runs a BPF program at each open."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2
"""The programs of the cgroup's ancestors still apply, and this one does to its descendants."""
_LOAD_WORD, _AND, _MOVE, _SKIP_IF_EQUAL, _SKIP_IF_OTHER, _EXIT = 0x61, 0x57, 0xB7, 0x15, 0x55, 0x95
_RESULT, _CONTEXT, _KIND, _MAJOR, _MINOR = range(5)
"""Registers."""
_CHARACTER_DEVICE = 2


def deny(group: Path, devices: Iterable[tuple[int, int]]) -> None:
    """For as long as the cgroup exists. Raises OSError without root, or in most containers."""
    code = b"".join(_program(devices))
    instructions, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(1)
    addresses = map(ctypes.addressof, (instructions, licence))
    program = _bpf(_PROG_LOAD, "IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code) // 8, *addresses)
    try:
        folder = os.open(group, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, "IIII", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
        finally:
            os.close(folder)
    finally:
        os.close(program)


def _program(devices: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """Its context is `struct bpf_cgroup_dev_ctx`, and its result whether to allow."""
    allow, refuse = (_step(_MOVE, _RESULT, value=result) + _step(_EXIT) for result in (1, 0))
    for word, register in enumerate((_KIND, _MAJOR, _MINOR)):
        yield _step(_LOAD_WORD, register, _CONTEXT, offset=4 * word)
    yield _step(_AND, _KIND, value=0xFFFF)
    yield _step(_SKIP_IF_EQUAL, _KIND, offset=2, value=_CHARACTER_DEVICE) + allow
    for major, minor in devices:
        yield _step(_SKIP_IF_OTHER, _MAJOR, offset=3, value=major)
        yield _step(_SKIP_IF_OTHER, _MINOR, offset=2, value=minor) + refuse
    yield allow


def _step(code: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | target, offset, value)


def _bpf(command: int, layout: str, *fields: int) -> int:
    if (number := _SYSCALLS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    attributes, libc = struct.pack(layout, *fields), ctypes.CDLL(None, use_errno=True)
    result: int = libc.syscall(number, command, attributes, ctypes.c_long(len(attributes)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
