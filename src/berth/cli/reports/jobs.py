"""This machine's jobs: their table, and the story of one."""

import shlex
import time
from collections.abc import Sequence

from berth.cli.common.terminal import MOST_ROWS, Cell, echo, echo_table, safe
from berth.cli.reports.used import use_lines
from berth.host.ipc import protocol
from berth.host.ipc.protocol import JobRow
from berth.model.answers import in_words
from berth.model.exits import describe_exit
from berth.model.resources import MEMORY, format_amount
from berth.model.words import counted

_COLOURS = {"running": "green", "waiting": "yellow", "succeeded": None}
_HEADER = ("JOB", "NAME", "USER", "STATE", "CPUS", "MEMORY", "GPUS", "TIME", "WHY")


def echo_story(story: protocol.JobDetails, show_all: bool) -> None:
    echo_jobs(story.jobs if show_all else story.jobs[:MOST_ROWS])
    echo()
    if story.command:
        echo(f"Command:  {safe(shlex.join(story.command))}\nFolder:   {safe(story.folder or '')}")
    for row in story.jobs[:1]:
        echo(f"Queue:    {safe(row.queue or '-')}")
    for row in [each for each in story.jobs if each.started][:1]:
        if len(story.jobs) > 1:
            echo(f"Task:     {row.id}")
        for subject, text in use_lines(row):
            echo(f"{subject + ':':9} {text}")
    for detail in story.details:
        echo(f"Blocked:  {safe(detail)}")


def echo_jobs(rows: Sequence[JobRow]) -> None:
    now = time.time()
    cells: list[list[str | Cell]] = [
        [
            row.id + (f" ({row.tasks:,} tasks)" if row.tasks > 1 else ""),
            row.name,
            row.user,
            Cell(row.state, _COLOURS.get(row.state, "red")),
            str(row.cpu_count),
            format_amount(MEMORY, row.memory),
            ",".join(f"#{index}" for index in row.gpu_indices) or str(row.gpu_count),
            _elapsed((row.ended or now) - (row.started or row.submitted)),
            _why(row),
        ]
        for row in rows
    ]
    echo_table(_HEADER, cells, right=range(4, 8))


def _why(row: JobRow) -> str:
    if row.reasons:
        return in_words(row.reasons) + (f". Starts: {row.start.message}" if row.start else "")
    said = row.message or (describe_exit(row.exit_status) if row.exit_status else "")
    restarts = f"restarted {counted(row.restarts, 'time')}" if row.restarts else ""
    return "; ".join(filter(None, (row.node and f"on {row.node}", said, restarts)))


def _elapsed(seconds: float) -> str:
    minutes, rest = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
