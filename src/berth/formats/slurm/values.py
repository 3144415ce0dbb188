"""The values of Slurm's options. Each reader raises `ValueError`."""

import re
import signal
from typing import Literal, NamedTuple

MOST_INDEX = 4_000_000
"""Of an array, as in Slurm at its largest setting."""

_NUMBER = "[0-9]{1,9}"
_TIME = re.compile(rf"(?:({_NUMBER})-)?({_NUMBER}(?::{_NUMBER}){{0,2}})")
_SIZE = re.compile(r"([0-9]{1,12})(?:([KMGT])(?:i?B)?)?", re.IGNORECASE)
_GPUS = re.compile(rf"(?:([^:,]+):)?({_NUMBER})")
_GRES = re.compile(rf"(?:gres[:/])?gpu(?::([^:,]+))??(?::({_NUMBER}))?")
_SPAN = re.compile(rf"({_NUMBER})(?:-({_NUMBER})(?::([1-9][0-9]{{0,8}}))?)?")
_JOB = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,9}|\*))?")

Condition = Literal["success", "failure", "end", "start"]
_CONDITIONS: dict[str, Condition] = {
    "afterok": "success",
    "afternotok": "failure",
    "afterany": "end",
    "after": "start",
}


class Gpus(NamedTuple):
    """A number of cards, perhaps of one type."""

    number: int
    model: str = ""


class WarningSignal(NamedTuple):
    """`--signal`."""

    number: int
    seconds: int
    to_script: bool


class After(NamedTuple):
    """One job of `--dependency`, and what it must have come to."""

    job: int
    task: int | None
    condition: Condition


def count(text: str) -> int:
    if not (re.fullmatch(_NUMBER, text) and int(text)):
        raise ValueError("that is not a number from 1 up")
    return int(text)


def signed(text: str) -> int:
    if not re.fullmatch(f"[+-]?{_NUMBER}", text):
        raise ValueError("that is not a whole number of at most 9 digits")
    return int(text)


def least_nodes(text: str) -> int:
    """Of `2`, or of the range `2-4`."""
    return min(map(count, text.split("-", 1)))


def time_limit(text: str) -> int:
    """Seconds, rounded up to whole minutes as Slurm does. 0 is no limit."""
    return -(-exact_time(text) // 60) * 60


def exact_time(text: str) -> int:
    if text.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return 0
    if not (found := _TIME.fullmatch(text)):
        raise ValueError("that is not a time such as 90 (minutes), 12:00:00 or 2-00:00:00")
    parts = [int(each) for each in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(map(int.__mul__, parts, units))


def mebibytes(text: str) -> int:
    if not (found := _SIZE.fullmatch(text)):
        raise ValueError("that is not a whole size such as 500M or 16G")
    return -(-(int(found[1]) << 10 * "KMGT".index((found[2] or "M").upper())) // 1024)


def gpus(text: str) -> Gpus:
    if not (found := _GPUS.fullmatch(text)):
        raise ValueError("that is not a number of GPUs of one type, such as 2 or a100:2")
    return Gpus(int(found[2]), found[1] or "")


def gres(text: str) -> Gpus:
    if text.lower() == "none":
        return Gpus(0)
    if not (found := _GRES.fullmatch(text)):
        raise ValueError("only GPUs of one type can be asked for, as in gpu:2 or gpu:a100:2")
    return Gpus(int(found[2] or 1), found[1] or "")


def array(text: str, most: int) -> tuple[tuple[int, ...], int]:
    """The indices, and the cap or 0."""
    spans, capped, cap = text.partition("%")
    found = [_SPAN.fullmatch(span) for span in spans.removeprefix("[").removesuffix("]").split(",")]
    ranges = [range(int(f[1]), int(f[2] or f[1]) + 1, int(f[3] or 1)) for f in found if f]
    if (
        len(ranges) < len(found)
        or not all(ranges)
        or (capped and not re.fullmatch("[1-9][0-9]{0,8}", cap))
    ):
        raise ValueError(f'"{text:.80}" is not a list of indices such as 0-99, 1,5,7 or 0-99:2%4')
    if sum(map(len, ranges)) > most:
        raise ValueError(f"an array has at most {most:,} tasks")
    return tuple(sorted({index for each in ranges for index in each})), int(cap or 0)


def signal_number(text: str) -> int:
    """Of `USR1`, `SIGUSR1` or `10`."""
    for each in signal.Signals:
        if text.upper() in (each.name, each.name[3:], str(each.value)) and each < 32:
            return each.value
    raise ValueError(f'"{text:.80}" is not a signal such as USR1')


def warning_signal(text: str) -> WarningSignal:
    if not (found := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text, re.I)):
        raise ValueError("that is not a signal and its seconds, such as USR1@90 or B:TERM@300")
    to_script = "B" in (found[1] or "").upper()
    return WarningSignal(signal_number(found[2]), int(found[3] or 60), to_script)


def job_id(text: str) -> tuple[int, int | None]:
    if not (found := _JOB.fullmatch(text)):
        raise ValueError(f'"{text:.80}" is not a job such as 12, or a task such as 12_3')
    return int(found[1]), None if found[2] in (None, "*") else int(found[2])


def dependency(text: str) -> tuple[list[After], bool]:
    """All that must hold, and whether it has `singleton`."""
    if "?" in text or "+" in text:
        raise ValueError("Berth has no dependency on either of two jobs (?), or with a delay (+)")
    after, kind, singleton = [], "afterany", False
    for part in text.split(","):
        if part.lower() == "singleton":
            singleton = True
            continue
        jobs = part.split(":")
        if not jobs[0][:1].isdecimal():
            kind = jobs.pop(0).lower()
        if kind not in _CONDITIONS or not jobs:
            raise ValueError(f"Berth has singleton, and {', '.join(_CONDITIONS)} with job ids")
        after += [After(*job_id(each), _CONDITIONS[kind]) for each in jobs]
    return after, singleton


def host_names(text: str) -> list[str]:
    """Of a list such as `gpu[01-03,7],login`."""
    names = []
    for item in re.findall(r"(?:[^,\[\s]|\[[^\[\]]*\])+", text):
        if not (found := re.fullmatch(r"([^\[\]]*)\[([0-9,-]+)\]([^\[\]]*)", item)):
            names.append(item)
            continue
        for span in found[2].split(","):
            width = len(span.partition("-")[0])
            names += [f"{found[1]}{n:0{width}}{found[3]}" for n in array(span, 1 << 16)[0]]
            if len(names) > 1 << 16:
                raise ValueError("that names too many hosts")
    return names
