"""Replays side by side, a column for each."""

from collections.abc import Sequence

from berth.cli.common import terminal
from berth.cli.common.terminal import echo_table
from berth.model.times import format_duration
from berth.model.words import plural
from berth.offline.replay.fill import Filling
from berth.offline.replay.report import Reports, Waits

_MOST_JOBS_NAMED = 10

Column = dict[str, str]
"""Figures by their titles. The run's name has an empty one."""


def filling_columns(fillings: Sequence[Filling], unit: str) -> list[Column]:
    columns = []
    for each in fillings:
        placed = sum(pod.node is not None for pod in each.pods)
        at_capacity = each.allocated_at_capacity
        columns.append(
            {
                "": each.policy,
                "pods placed": f"{placed:,}",
                "pods dropped": f"{len(each.pods) - placed:,}",
                f"{unit}s allocated when 100% were asked for": (
                    "-" if at_capacity is None else f"{at_capacity:.2%}"
                ),
                f"{unit}s allocated in the end": f"{each.allocated:.2%}",
            }
        )
    return columns


def report_columns(reports: Reports) -> list[Column]:
    columns, any_moves = [], any(run.compaction != "off" for run in reports.runs)
    for run in reports.runs:
        moves = {"moves": f"{run.moves:,}", "use spent on moves": f"{run.spent_on_moves:.2%}"}
        column = {
            "": f"{run.policy}, {run.order}" + f", compaction {run.compaction}" * any_moves,
            "jobs finished": f"{run.waits.jobs:,}",
            "jobs never started": f"{run.never_started:,}",
            "time for all": format_duration(run.duration_seconds),
            f"{reports.unit} utilisation": f"{run.utilisation:.1%}",
            "fragmentation": f"{run.fragmentation:.1%}",
            "evictions": f"{run.evictions:,}",
            **(moves if any_moves else {}),
            **_wait_rows("", run.waits),
            "longest wait of large jobs": format_duration(run.large_jobs.longest_seconds),
        }
        for name, waits in list(run.queues.items())[: terminal.MOST_ROWS]:
            column |= _wait_rows(f"{name}: ", waits)
        columns.append(column)
    return columns


def _wait_rows(prefix: str, waits: Waits) -> dict[str, str]:
    return {
        f"{prefix}mean wait": format_duration(waits.mean_seconds),
        f"{prefix}95th percentile": format_duration(waits.p95_seconds),
    }


def echo_side_by_side(columns: Sequence[Column], notes: Sequence[str]) -> None:
    names = dict.fromkeys(name for column in columns for name in column)
    header, *rows = ([name, *(column.get(name, "-") for column in columns)] for name in names)
    echo_table(header, rows, right=range(1, len(header)))
    for note in notes:
        terminal.echo(terminal.safe(note))


def never_started(reports: Reports) -> list[str]:
    """A line for each run that left jobs waiting for ever."""
    names = (column[""] for column in report_columns(reports))
    return [
        f"Never started under {name}: {plural(run.never_started, 'job')}"
        f" {terminal.listed(run.never_started_jobs, _MOST_JOBS_NAMED)}."
        for name, run in zip(names, reports.runs, strict=True)
        if run.never_started_jobs
    ]
