"""Sets of CPUs and of NUMA nodes, as integers used as bit masks, and the kernel's list syntax."""

import re
from collections.abc import Iterable, Iterator

CpuSet = int
NumaSet = int

MOST_CPUS = 8192
"""The most that Linux can be built for."""

_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def parse_set(text: str) -> int:
    """Read `0-3,8`. Raises ValueError."""
    bits = 0
    for part in text.split(",") if text else ():
        if not (span := _SPAN.fullmatch(part)):
            raise ValueError(f'"{text[:40]}" is not a list such as "0-3,8"')
        first, last = int(span[1]), int(span[2] or span[1])
        if first > last:
            raise ValueError(f'the range "{part}" runs backwards')
        if last >= MOST_CPUS:
            raise ValueError(f"{last} is past the highest possible number, {MOST_CPUS - 1}")
        bits |= (2 << last) - (1 << first)
    return bits


def format_set(bits: int) -> str:
    spans = []
    while bits:
        first = lowest(bits)
        carried = bits + (1 << first)  # The carry runs to the end of the span.
        last = lowest(carried) - 1
        spans.append(str(first) if first == last else f"{first}-{last}")
        bits &= carried
    return ",".join(spans)


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def members(bits: int) -> Iterator[int]:
    while bits:
        first = bits & -bits
        yield first.bit_length() - 1
        bits ^= first


def set_of(numbers: Iterable[int]) -> int:
    """Raises ValueError for a number that no CPU or NUMA node can have."""
    bits = 0
    for number in numbers:
        if not 0 <= number < MOST_CPUS:
            raise ValueError(f"{number} is not between 0 and {MOST_CPUS - 1}")
        bits |= 1 << number
    return bits


def union(sets: Iterable[int]) -> int:
    bits = 0
    for each in sets:
        bits |= each
    return bits
