"""The Standard Workload Format. It records no nodes, so the machine is one pool of processors."""

import re
from functools import cache

from berth.formats.errors import InputError
from berth.formats.traces.log import Log, Record, Request
from berth.formats.traces.trace import LARGEST_NUMBER, MOST_PODS_ON_A_NODE, Job, Lines, Trace
from berth.model.demand import Demand
from berth.model.frozen import FrozenMap
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import CPU, PODS

_FIELDS = 18
_JOB, _SUBMITTED, _WAITED, _RAN, _GIVEN, _ASKED, _LIMIT = 0, 1, 2, 3, 4, 7, 8
_STATUS, _USER, _QUEUE = 10, 11, 14
_PARTS = (2, 3, 4)
"""Statuses of the lines that repeat a checkpointed job piece by piece."""
_SIZE = re.compile(r";\s*Max(Procs|Nodes)\s*:\s*([1-9][0-9]{0,8})\b", re.IGNORECASE)
_BEGINNING = re.compile(r";\s*UnixStartTime\s*:\s*([0-9]{1,10})\b", re.IGNORECASE)
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]*)?")


def read_swf(text: Lines, processors: int | None = None) -> Trace:
    """`processors` overrides the header's count."""
    log, in_header = swf_log(text)
    if not (processors := processors or in_header):
        raise InputError(text.file, None, "the header has no MaxProcs; give --processors")
    demand, jobs = cache(_demand), []
    for position, record in enumerate(log.records):
        asked, limit = int(record.request.cpus), record.limit
        pod = Pod(str(position), record.name, demand(asked), position=position, time_limit=limit)
        runs_for = min(record.seconds, limit or record.seconds)
        jobs.append(Job(pod, asked * 1000, record.queue, record.submitted, runs_for, record.user))
    pool = Node("pool", FrozenMap({CPU: processors * 1000, PODS: MOST_PODS_ON_A_NODE}))
    return Trace(text.file, [pool], jobs, "CPU", processors * 1000, log.warnings)


def swf_log(text: Lines) -> tuple[Log, int | None]:
    """With the header's count of processors."""
    sizes: dict[str, int] = {}
    request, records, unusable, beginning = cache(Request), list[Record](), 0, 0
    for line, written in enumerate(map(str.strip, text.lines), 1):
        if size := _SIZE.match(written):
            sizes[size[1].lower()] = int(size[2])
        if not records and (stated := _BEGINNING.match(written)):
            beginning = int(stated[1])
        if not (cells := written.partition(";")[0].split()):
            continue
        fields = _numbers(text.file, line, cells)
        asked = int(fields[_ASKED] if fields[_ASKED] > 0 else fields[_GIVEN])
        if fields[_STATUS] in _PARTS:
            continue
        if asked <= 0 or fields[_RAN] < 0 or fields[_SUBMITTED] < 0:
            unusable += 1
            continue
        records.append(
            Record(
                f"job-{fields[_JOB]:.0f}",
                f"queue-{fields[_QUEUE]:.0f}" if fields[_QUEUE] >= 0 else "",
                f"user-{fields[_USER]:.0f}" if fields[_USER] >= 0 else "",
                request(cpus=asked),
                submitted := beginning + fields[_SUBMITTED],
                submitted + max(fields[_WAITED], 0),
                fields[_RAN],
                fields[_LIMIT] if fields[_LIMIT] > 0 else None,
            )
        )
    if not (records or unusable or sizes):
        raise InputError(text.file, None, "it lists no job")
    warning = f"{text.file}: jobs without a size or a time are left out: {unusable:,}"
    log = Log(text.file, records, [warning] * bool(unusable), has_dates=bool(beginning))
    return log, sizes.get("procs") or sizes.get("nodes")


def _numbers(file: str, line: int, cells: list[str]) -> list[float]:
    if len(cells) < _FIELDS:
        cause = f"a job of the Standard Workload Format has {_FIELDS} fields, not {len(cells)}"
        raise InputError(file, line, cause)
    for at, cell in enumerate(cells[:_FIELDS], 1):
        if not _NUMBER.fullmatch(cell) or float(cell) > LARGEST_NUMBER:
            cause = f'field {at} is "{cell:.40}", not a number up to {LARGEST_NUMBER:,}'
            raise InputError(file, line, cause)
    return list(map(float, cells[:_FIELDS]))


def _demand(processors: int) -> Demand:
    return Demand(FrozenMap({CPU: processors * 1000, PODS: 1}))
