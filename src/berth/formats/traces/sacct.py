"""Slurm's accounting, as `sacct --parsable2` prints it. An account is a queue."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from berth.formats.errors import InputError
from berth.formats.traces.log import Log, Record, Request
from berth.formats.traces.parsable import Parsable
from berth.formats.traces.sheet import Row
from berth.formats.traces.trace import Lines
from berth.formats.traces.tres import amount, read_gres, read_tres

T = TypeVar("T")

EXPORT = (
    "sacct -a -X -D --parsable2 -S START -E END"
    " -o JobID,User,Account,Submit,Start,End,Elapsed,Timelimit,AllocTRES,State"
)
IDS = "jobid", "jobidraw"
_TIMES = "submit", "eligible", "start", "end"
_TRES, _GRES = ("alloctres", "reqtres"), ("allocgres", "reqgres")
_CPUS, _NODES = ("alloccpus", "ncpus", "reqcpus"), ("allocnodes", "nnodes", "reqnodes")
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{2}(?:\.[0-9]{1,6})?)")
_NO_LIMIT = "unlimited", "partition_limit", "invalid"
_EVICTED = "PREEMPTED", "REQUEUED"
_FORMS = {
    name: re.compile(form, re.IGNORECASE)
    for names, form in {
        IDS: r"[0-9]\S*",
        _TIMES: r"[0-9][-0-9T:+ Z]{8,}|Unknown|None|",
        _TRES: r"\S+=\S+|",
        ("elapsed", "timelimit"): r"[-0-9]+:[0-9:.]+|UNLIMITED|Partition_Limit|INVALID|",
        ("elapsedraw", "timelimitraw"): r"[0-9]*|UNLIMITED|Partition_Limit|INVALID",
        (*_CPUS, *_NODES, "reqmem"): r"[0-9]\S*|",
        ("state",): r"(?-i:[A-Z_]+)( by [0-9]+)?",
        ("cputime", "totalcpu", "usercpu", "systemcpu"): r"[-0-9]+:[0-9:.]+|INVALID",
        ("exitcode",): r"[0-9]+:[0-9]+|",
        ("user", "account"): r"\S*",
    }.items()
    for name in names
}


def read_sacct(text: Lines, id_column: str) -> Log:
    table = Parsable(text, id_column, _FORMS)
    _check_columns(table)
    runs: dict[object, Record] = {}
    endless: set[object] = set()
    unstarted, shares, latest = 0, 0, 0.0
    for row in table:
        if not (name := row.name(id_column))[:1].isdigit():
            raise row.error(f'JobID is "{name:.40}", not one such as 12 or 12_3')
        if "." in name:  # A step uses what its job holds.
            continue
        submit, eligible, start, end = times = [row.moment(column) for column in _TIMES]
        latest = max(latest, submit or 0, start or 0, end or 0)
        seconds = _elapsed(row)
        if not _has_started(table, row, start, seconds):
            unstarted += 1
            continue
        if start is None:
            start = (eligible or submit or 0) if end is None else end - (seconds or 0)
        # Exports that overlap list a run twice. The runs of a requeued job start at other times.
        key = (row.name("cluster"), name, *times[:3]) if any(times[:3]) else len(runs)
        if seconds is None:
            if end is not None and end < start:
                raise row.error("End is before Start; if the clocks went back, add Elapsed")
            seconds = 0 if end is None else end - start
            if end is None:
                endless.add(key)
            else:
                endless.discard(key)
        shares += any(each in row.name("alloctres") for each in ("gres/shard", "gres/mps"))
        if key not in runs or seconds >= runs[key].seconds:
            runs[key] = Record(
                name,
                row.name("account"),
                row.name("user"),
                _request(row),
                min(eligible or submit or start, start),
                start,
                seconds,
                _limit(row),
                row.name("state").startswith(_EVICTED),
            )
    for each in endless:
        run = runs[each]
        runs[each] = run._replace(seconds=max(run.seconds, latest - run.started))
    counts = {
        "jobs that never started are left out": unstarted,
        "without Elapsed, jobs that still run count until the file's last time": len(endless),
        "shards and MPS shares are not counted as GPUs; jobs with some": shares,
        "lines with a | that several columns could hold, read as part of the name": (
            len(table.doubtful)
        ),
    }
    warnings = [f"{what}: {count:,}" for what, count in counts.items() if count]
    warnings += _lacks(table)
    has_dates = not table.columns.keys().isdisjoint(_TIMES)
    return Log(text.file, [*runs.values()], [f"{text.file}: {it}" for it in warnings], has_dates)


def _check_columns(table: Parsable) -> None:
    has, lacking = table.columns.keys(), []
    if has.isdisjoint(("elapsed", "elapsedraw")) and not has >= {"start", "end"}:
        lacking.append("Elapsed, or Start and End")
    if has.isdisjoint((*_TRES, *_GRES, *_CPUS)):
        lacking.append("AllocTRES")
    if lacking:
        cause = f"the header lacks the columns {', and '.join(lacking)}; export with `{EXPORT}`"
        raise InputError(table.file, None, cause)


def _lacks(table: Parsable) -> Iterable[str]:
    has = table.columns.keys()
    if has.isdisjoint((*_TRES, *_GRES)):
        yield "there is no AllocTRES column, so no GPUs are counted"
    if "account" not in has:
        yield "there is no Account column, so all jobs are in one queue"
    if has.isdisjoint(_TIMES):
        yield "there is no Submit or Start column, so all jobs come at once"


def _has_started(table: Parsable, row: Row, start: float | None, seconds: float | None) -> bool:
    """Some versions give a job that was cancelled while it waited a start, but nothing else."""
    if start is None and "start" in table.columns:
        return False
    if seconds:
        return True
    if "alloctres" in table.columns:
        return bool(row.name("alloctres"))
    return not row.name("state").startswith("PENDING")


def _first(row: Row, columns: Iterable[str], read: Callable[[str], T]) -> T | None:
    """From the first of the columns that is filled."""
    for column in columns:
        if text := row.text(column):
            try:
                return read(text)
            except ValueError as error:
                raise row.error(f"in {row.title(column)}, {error}") from None
    return None


def _clock(text: str) -> float:
    if not (found := _CLOCK.fullmatch(text)):
        raise ValueError(f'"{text:.40}" is not a time such as 01:30:00 or 2-00:00:00')
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _elapsed(row: Row) -> float | None:
    """Unlike End less Start, it leaves out suspensions and changes of the clock."""
    raw = row.optional("elapsedraw")
    return _first(row, ["elapsed"], _clock) if raw is None else raw


def _limit(row: Row) -> float | None:
    if (row.text("timelimit") or row.text("timelimitraw")).casefold() in _NO_LIMIT:
        return None
    return _first(row, ["timelimit"], _clock) or 60 * (row.optional("timelimitraw") or 0) or None


def _request(row: Row) -> Request:
    """Older columns stand in for what the TRES leave out."""
    gpus, cpus, memory, nodes = tres = _first(row, _TRES, read_tres) or Request(nodes=0)
    whole = Request(
        gpus or _first(row, _GRES, read_gres) or (),
        cpus := cpus or _first(row, _CPUS, amount) or 0,
        memory,
        nodes := nodes or round(_first(row, _NODES, amount) or 1),
    )

    def asked(text: str) -> int:
        each = amount(text.rstrip("cn?"), "M")
        return round(each * {"c": cpus, "n": nodes}.get(text[-1], 1))

    if not memory:
        whole = whole._replace(memory=_first(row, ["reqmem"], asked) or 0)
    return tres if whole == tres else whole
