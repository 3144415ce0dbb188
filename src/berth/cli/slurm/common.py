"""What Slurm's commands share: their command lines, and its words for jobs and states."""

import pwd
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from berth.cli.common import host, terminal
from berth.formats.slurm import values
from berth.formats.slurm.options import Option, Syntax, words_of
from berth.formats.slurm.request import Options
from berth.host.ipc import protocol
from berth.host.ipc.protocol import JobRow
from berth.host.jobs.selection import JobRange, Selection
from berth.host.jobs.values import JobRef

STATES = {
    "waiting": ("PENDING", "PD"),
    "running": ("RUNNING", "R"),
    "stopping": ("COMPLETING", "CG"),
    "succeeded": ("COMPLETED", "CD"),
    "failed": ("FAILED", "F"),
    "cancelled": ("CANCELLED", "CA"),
    "timed-out": ("TIMEOUT", "TO"),
    "out-of-memory": ("OUT_OF_MEMORY", "OOM"),
    "lost": ("NODE_FAIL", "NF"),
}
_NEVER = ("S", "SUSPENDED", "CF", "CONFIGURING", "PR", "PREEMPTED", "RQ", "REQUEUED")


def read_line(
    command: str, syntax: Syntax, arguments: Iterable[str], usage: str, *, anywhere: bool = False
) -> tuple[list[Option], list[str]]:
    """The options and the other words, unless it is only asked for its help or its version."""
    options, others = syntax.read(words_of(command, arguments), anywhere=anywhere)
    for option in options:
        if option.name in ("help", "version"):
            terminal.echo(usage.strip() if option.name == "help" else "Berth, in place of Slurm")
            raise SystemExit(0)
    return options, [word.text for word in others]


def joined(options: Sequence[Option], *names: str) -> Options:
    """These options may repeat, and their lists add up."""
    lists = {name: ",".join(it.value or "" for it in options if it.name == name) for name in names}
    return Options(it._replace(value=lists.get(it.name, it.value)) for it in options)


def job_ranges(text: str) -> tuple[JobRange, ...]:
    """Of `12,13_4,14_[1-3,7]`."""
    ranges = []
    for item in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", text):
        if found := re.fullmatch(r"([0-9]+)_\[([0-9,-]+)(?:%[0-9]+)?\]", item):
            ranges += [JobRange.parse(f"{found[1]}.{span}") for span in found[2].split(",")]
        else:
            ranges.append(JobRange(JobRef(*values.job_id(item))))
    return tuple(ranges)


def states(text: str) -> tuple[str, ...]:
    found = list[str]()
    for word in text.upper().split(","):
        own = [state for state, words in STATES.items() if word in (*words, "ALL")]
        if not (own or word in _NEVER):
            raise ValueError(f'"{word}" is not a state such as PENDING or R')
        found += own or [word]
    return tuple(found)


def users(text: str) -> tuple[str, ...]:
    def named(user: str) -> str:
        with suppress(KeyError, ValueError, OverflowError):
            return pwd.getpwuid(int(user)).pw_name
        return user

    return tuple(map(named, text.split(",")))


def name(text: str) -> str:
    """Slurm's are no patterns."""
    return re.sub(r"([*?\[])", r"[\1]", text)


def names(text: str) -> tuple[str, ...]:
    return tuple(map(name, text.split(",")))


def listing(selection: Selection, *, ended: bool) -> list[JobRow]:
    return host.ask(protocol.ListJobs(ended, selection=selection), protocol.Listing).jobs


def job_id(row: JobRow) -> str:
    return f"{row.id}_[{row.indices}]" if row.indices else row.id.replace(".", "_")


def one_by_one(row: JobRow) -> list[JobRow]:
    """A row for each of its tasks."""
    from msgspec.structs import replace

    indices = values.array(row.indices, row.tasks)[0] if row.indices else ()
    return [replace(row, id=f"{row.id}.{n}", indices="", tasks=1) for n in indices] or [row]


def moment(seconds: float | None, unknown: str) -> str:
    return datetime.fromtimestamp(seconds).isoformat(timespec="seconds") if seconds else unknown


def clock(seconds: float, *, short: bool = False) -> str:
    """`1-02:03:04`, `02:03:04`; or `2:03:04` and `3:04`."""
    minutes, second = divmod(max(int(seconds), 0), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}-{hours % 24:02}:{minute:02}:{second:02}"
    if short:
        return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
    return f"{hours:02}:{minute:02}:{second:02}"
