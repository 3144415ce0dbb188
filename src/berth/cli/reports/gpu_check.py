"""The report of `berth doctor --gpus`."""

from collections import Counter
from typing import TYPE_CHECKING

from berth.cli.common.terminal import Cell, echo, echo_table, safe

if TYPE_CHECKING:
    from berth.host.client.gpu_check import GpuReport

_COLOURS = {"ok": "green", "failed": "red", "skipped": "yellow"}


def echo_gpu_report(report: "GpuReport", _: bool) -> None:
    for subject, fact in report.facts.items():
        echo(f"{subject + ':':9} {safe(fact)}")
    for card in report.devices:
        free = f"{card.free:,} of {card.memory:,} MiB free"
        echo(safe(f"{f'GPU {card.index}:':9} {card.uuid}, {card.model}, {card.state}, {free}"))
    for line in report.nvml:
        echo(f"NVML:     {safe(line)}")
    echo()
    rows: list[list[str | Cell]] = [
        [each.subject, each.name, Cell(each.result, _COLOURS[each.result]), each.message]
        for each in report.checks
    ]
    echo_table(["JOB", "CHECK", "RESULT", "FOUND"], rows)
    counts = Counter[str](each.result for each in report.checks)
    echo("\n" + ", ".join(f"{counts[result]} {result}" for result in _COLOURS) + ".")
