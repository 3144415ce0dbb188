"""A small workload on CUDA's driver library, which comes with the driver and needs no toolkit."""

import ctypes
import time
import uuid
from ctypes import addressof, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

_OUT_OF_MEMORY = 2
_BLOCKS, _THREADS, _ROUNDS = 64, 256, 100_000
_FACTOR, _TERM = 1664525, 1013904223
KERNEL = f"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry churn(.param .u64 results, .param .u32 rounds)
{{
    .reg .pred %again;
    .reg .u32 %block, %width, %place, %value, %left;
    .reg .u64 %base, %address;
    ld.param.u64 %base, [results];
    ld.param.u32 %left, [rounds];
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %place, %tid.x;
    mad.lo.u32 %place, %block, %width, %place;
    mov.u32 %value, %place;
ROUND:
    mad.lo.u32 %value, %value, {_FACTOR}, {_TERM};
    sub.u32 %left, %left, 1;
    setp.ne.u32 %again, %left, 0;
    @%again bra ROUND;
    cvta.to.global.u64 %base, %base;
    mad.wide.u32 %address, %place, 4, %base;
    st.global.u32 [%address], %value;
    ret;
}}
"""
"""Each thread steps a random number generator from its own index. The driver compiles it."""


class CudaError(Exception):
    """A call that failed, and CUDA's name for why."""


class Cuda:
    """Raises OSError if the library is not installed."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._work: list[tuple[c_void_p, c_void_p, c_uint64]] = []

    def devices(self) -> dict[str, c_int]:
        """Those that this process sees, by UUID without its prefix."""
        self._call("cuInit", 0)
        self._call("cuDeviceGetCount", byref(count := c_int()))
        found = {}
        for ordinal in range(count.value):
            self._call("cuDeviceGet", byref(device := c_int()), ordinal)
            self._call("cuDeviceGetUuid_v2", raw := ctypes.create_string_buffer(16), device)
            found[str(uuid.UUID(bytes=raw.raw))] = device
        return found

    def prepare(self, device: c_int, size: int) -> None:
        """Give it a context, the kernel, and so many bytes."""
        self._call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuModuleLoadData", byref(module := c_void_p()), KERNEL.encode())
        self._call("cuModuleGetFunction", byref(function := c_void_p()), module, b"churn")
        self._call("cuMemAlloc_v2", byref(memory := c_uint64()), c_size_t(size))
        self._work.append((context, function, memory))

    def can_allocate(self, size: int) -> bool:
        """On the card that was prepared last. The memory is kept."""
        return not self._call(
            "cuMemAlloc_v2", byref(c_uint64()), c_size_t(size), may=_OUT_OF_MEMORY
        )

    def compute(self, seconds: float) -> None:
        """Keep all prepared cards busy, and then check their results."""
        deadline, rounds, is_done = time.monotonic() + seconds, c_uint(_ROUNDS), False
        while not is_done:
            for context, function, memory in self._work:
                self._call("cuCtxSetCurrent", context)
                arguments = (c_void_p * 2)(addressof(memory), addressof(rounds))
                shape = _BLOCKS, 1, 1, _THREADS, 1, 1
                self._call("cuLaunchKernel", function, *shape, 0, None, arguments, None)
            for context, _, _ in self._work:
                self._call("cuCtxSetCurrent", context)
                self._call("cuCtxSynchronize")
            is_done = time.monotonic() >= deadline
        expected = _expected()
        for context, _, memory in self._work:
            self._call("cuCtxSetCurrent", context)
            results = (c_uint * len(expected))()
            self._call("cuMemcpyDtoH_v2", results, memory, c_size_t(ctypes.sizeof(results)))
            if list(results) != expected:
                raise CudaError("the kernel's results are wrong")

    def _call(self, name: str, *arguments: object, may: int = 0) -> int:
        if (function := getattr(self._library, name, None)) is None:
            raise CudaError(f"{name}: the driver is too old for it")
        if (code := int(function(*arguments))) not in (0, may):
            self._library.cuGetErrorName(code, byref(text := c_char_p()))
            raise CudaError(f"{name}: {(text.value or b'error %d' % code).decode()}")
        return code


def _expected() -> list[int]:
    factor, term, modulus = 1, 0, 1 << 32
    for _ in range(_ROUNDS):
        factor, term = factor * _FACTOR % modulus, (term * _FACTOR + _TERM) % modulus
    return [(place * factor + term) % modulus for place in range(_BLOCKS * _THREADS)]
