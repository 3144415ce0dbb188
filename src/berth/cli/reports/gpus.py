"""Free, usable and stranded GPUs by model."""

from collections import Counter
from collections.abc import Sequence

from berth.cli.common.terminal import MOST_ROWS, Cell, echo_left_out, echo_table
from berth.model.answers import GpuModel


def echo_gpus(models: Sequence[GpuModel], show_all: bool) -> None:
    shown, uses = models if show_all else models[:MOST_ROWS], Counter(it.model for it in models)
    has_causes = any(each.causes for each in shown)
    rows: list[list[str | Cell]] = [
        [
            each.model + f" ({each.source})" * (uses[each.model] > 1),
            *map(_cards, (each.gpus, each.gpus - each.free, each.free, each.usable)),
            Cell(_cards(each.stranded), "red" if each.stranded else None),
            *[max(each.causes, key=each.causes.__getitem__, default="-")] * has_causes,
        ]
        for each in shown
    ]
    header = ["GPU MODEL", "CARDS", "USED", "FREE", "USABLE", "STRANDED"]
    echo_table(header + ["MOSTLY BECAUSE"] * has_causes, rows, right=range(1, 6))
    echo_left_out(len(models) - len(shown), "model")


def _cards(count: float) -> str:
    return f"{count:,.2f}".rstrip("0").rstrip(".")
