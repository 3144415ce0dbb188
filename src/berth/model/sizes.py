"""Sizes, as people write them on a command line."""

import re

MIB = 1 << 20
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([KMGT])(?:i?B|i)?)?", re.IGNORECASE)


def size(text: str) -> int:
    """Bytes. As in Slurm, units are binary, and a bare number is MiB."""
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError(f'"{text}" is not a size such as 512M or 16G')
    amount = int(float(found[1]) * 1024 ** ("KMGT".index((found[2] or "M").upper()) + 1))
    if not MIB <= amount <= 1 << 50:
        raise ValueError(f'"{text}" is not between 1M and 1024T')
    return amount
