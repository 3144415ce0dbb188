"""Usage as a table, or as CSV."""

import csv
import io
from datetime import datetime, tzinfo

from berth.cli.common import terminal
from berth.model.usage_report import PERIODS, Row, Usage

_HOURS = {
    "gpuHours": "GPU HOURS",
    "cpuHours": "CPU HOURS",
    "memoryGiBHours": "GiB HOURS",
    "lostGpuHours": "GPU HOURS LOST",
}
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def _names(usage: Usage, row: Row) -> list[str]:
    return [getattr(row, "period" if group in PERIODS else group) for group in usage.by]


def _hours(row: Row) -> tuple[float, ...]:
    return row.gpu_hours, row.cpu_hours, row.memory_gib_hours, row.lost_gpu_hours


def echo_usage(usage: Usage, zone: tzinfo | None) -> None:
    if usage.since is None or usage.until is None:
        terminal.echo("Nothing was used in that time.")
    else:
        header = [*map(str.upper, usage.by), *_HOURS.values()]
        rows = [
            [*(name or "-" for name in _names(usage, row)), *map(_figure, _hours(row))]
            for row in usage.rows
        ]
        terminal.echo_table(header, rows, right=range(len(usage.by), len(header)))
        total = _figure(sum(row.gpu_hours for row in usage.rows))
        since, until = (_moment(each, zone) for each in (usage.since, usage.until))
        terminal.echo(f"\n{total} GPU hours from {since} to {until}.")
    if usage.idle_gpu_hours is not None:
        terminal.echo(f"{_figure(usage.idle_gpu_hours)} GPU hours stood idle while jobs waited.")


def _figure(hours: float) -> str:
    return "0" if not hours else "<0.01" if hours < 0.005 else f"{hours:,.2f}"


def _moment(when: float, zone: tzinfo | None) -> str:
    return f"{datetime.fromtimestamp(min(when, 2.5e11), zone):%Y-%m-%d %H:%M}"


def echo_csv(usage: Usage) -> None:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*usage.by, *_HOURS])
    for row in usage.rows:
        writer.writerow([*map(_inert, _names(usage, row)), *(f"{it:.6f}" for it in _hours(row))])
    terminal.echo(text.getvalue().removesuffix("\n"))


def _inert(name: str) -> str:
    """A spreadsheet would run a formula, also after a `;` where that is its separator."""
    parts = terminal.safe(name).split(";")
    return ";".join(f"'{it}" if it.lstrip(' "').startswith(_FORMULA) else it for it in parts)
