"""Slurm's ways to write what a job takes: `cpu=8,gres/gpu:a100=2,mem=64G`, or `gpu:a100:2`."""

import re
from collections import Counter
from functools import lru_cache

from berth.formats.traces.log import Request

_AMOUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)([KMGTP]?)", re.IGNORECASE)
_GRES = re.compile(r"(?:gres[/:])?gpu(?::([^:]+))??(?::([0-9]{1,9}))?")
_GPU = "gres/gpu"


def amount(text: str, unit: str = "") -> float:
    """Suffixes are binary, even on a count of CPUs. `unit` is that of a bare number."""
    if not (found := _AMOUNT.fullmatch(text)):
        raise ValueError(f'"{text:.40}" is not an amount such as 8 or 64G')
    return float(found[1]) * (1 << 10 * " KMGTP".index((found[2] or unit).upper() or " "))


@lru_cache(maxsize=10_000)
def read_tres(text: str) -> Request:
    if lone := next((each for each in text.split(",") if each and "=" not in each), None):
        raise ValueError(f'"{lone:.40}" is not a resource and its amount, such as cpu=8')
    given = dict(each.strip().split("=", 1) for each in text.split(",") if each)
    gpus = {
        name.partition(":")[2]: amount(count)
        for name, count in given.items()
        if name.partition(":")[0] == _GPU
    }
    # The count without a type is the total, which the typed ones repeat.
    gpus[""] = gpus.pop("", 0) - sum(gpus.values())
    return Request(
        tuple((model, count) for model, count in gpus.items() if count > 0),
        amount(given.get("cpu", "0")),
        round(amount(given.get("mem", "0"), "M")),
        round(amount(given.get("node", "1"))),
    )


def read_gres(text: str) -> tuple[tuple[str, float], ...]:
    """The GPUs in the `AllocGRES` of Slurm before 20.11."""
    gpus = Counter[str]()
    for found in filter(None, map(_GRES.fullmatch, text.split(","))):
        gpus[found[1] or ""] += int(found[2] or 1)
    return tuple((+gpus).items())
