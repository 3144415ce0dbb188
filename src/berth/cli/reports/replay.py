"""Replays side by side, a column for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from berth.cli.common import terminal
from berth.cli.common.terminal import echo_table
from berth.model.times import format_duration
from berth.model.words import plural
from berth.offline.replay.fill import Filling
from berth.offline.replay.report import Reports, Waits
from berth.picture.values import Ranking

_MOST_JOBS_NAMED = 10

_FORMATS: dict[str, Callable[[float], str]] = {
    "count": "{:,.0f}".format,
    "time": format_duration,
    "share": "{:.1%}".format,
    "fine share": "{:.2%}".format,
}


class Figure(NamedTuple):
    """One cell of a comparison."""

    value: float | None
    unit: str
    more_is_better: bool = False

    def __str__(self) -> str:
        return "-" if self.value is None else _FORMATS[self.unit](self.value)


class Column(NamedTuple):
    """One run's figures, by their titles."""

    name: str
    figures: dict[str, Figure]

    @property
    def texts(self) -> dict[str, str]:
        """The name has an empty title."""
        return {"": self.name} | {title: str(each) for title, each in self.figures.items()}


def filling_columns(fillings: Sequence[Filling], unit: str) -> list[Column]:
    columns = []
    for each in fillings:
        placed = sum(pod.node is not None for pod in each.pods)
        at_capacity = Figure(each.allocated_at_capacity, "fine share", True)
        figures = {
            "pods placed": Figure(placed, "count", True),
            "pods dropped": Figure(len(each.pods) - placed, "count"),
            f"{unit}s allocated when 100% were asked for": at_capacity,
            f"{unit}s allocated in the end": Figure(each.allocated, "fine share", True),
        }
        columns.append(Column(each.policy, figures))
    return columns


def report_columns(reports: Reports) -> list[Column]:
    columns, any_moves = [], any(run.compaction != "off" for run in reports.runs)
    for run in reports.runs:
        moves = {
            "moves": Figure(run.moves, "count"),
            "use spent on moves": Figure(run.spent_on_moves, "fine share"),
        }
        figures = {
            "jobs finished": Figure(run.waits.jobs, "count", True),
            "jobs never started": Figure(run.never_started, "count"),
            "time for all": Figure(run.duration_seconds, "time"),
            f"{reports.unit} utilisation": Figure(run.utilisation, "share", True),
            "fragmentation": Figure(run.fragmentation, "share"),
            "evictions": Figure(run.evictions, "count"),
            **(moves if any_moves else {}),
            **_wait_rows("", run.waits),
            "longest wait of large jobs": Figure(run.large_jobs.longest_seconds, "time"),
        }
        for queue, waits in list(run.queues.items())[: terminal.MOST_ROWS]:
            figures |= _wait_rows(f"{queue}: ", waits)
        name = f"{run.policy}, {run.order}" + f", compaction {run.compaction}" * any_moves
        columns.append(Column(name, figures))
    return columns


def _wait_rows(prefix: str, waits: Waits) -> dict[str, Figure]:
    return {
        f"{prefix}mean wait": Figure(waits.mean_seconds, "time"),
        f"{prefix}95th percentile": Figure(waits.p95_seconds, "time"),
    }


def rankings(columns: Sequence[Column]) -> dict[str, Ranking]:
    """Runs whose figures read the same are level."""
    ranked = {}
    for title in columns[0].figures:
        figures = [each.figures.get(title) for each in columns]
        known = [(each.value, each) for each in figures if each and each.value is not None]
        if len(known) < len(columns) or len({str(each) for _, each in known}) < 2:
            continue
        top, best = (max if known[0][1].more_is_better else min)(known)
        gaps = (each._replace(value=abs(value - top)) for value, each in known)
        differences = [f"{gap} {'less' if best.more_is_better else 'more'}" for gap in gaps]
        winners = [at for at, (_, each) in enumerate(known) if str(each) == str(best)]
        ranked[title] = Ranking(winners, differences)
    return ranked


def echo_side_by_side(columns: Sequence[Column], notes: Sequence[str]) -> None:
    texts = [each.texts for each in columns]
    names = dict.fromkeys(name for column in texts for name in column)
    header, *rows = ([name, *(column.get(name, "-") for column in texts)] for name in names)
    echo_table(header, rows, right=range(1, len(header)))
    for note in notes:
        terminal.echo(terminal.safe(note))


def never_started(reports: Reports) -> list[str]:
    """A line for each run that left jobs waiting for ever."""
    names = (column.name for column in report_columns(reports))
    return [
        f"Never started under {name}: {plural(run.never_started, 'job')}"
        f" {terminal.listed(run.never_started_jobs, _MOST_JOBS_NAMED)}."
        for name, run in zip(names, reports.runs, strict=True)
        if run.never_started_jobs
    ]
