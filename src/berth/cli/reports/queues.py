"""The queue tree as a table."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth.cli.common.terminal import MOST_ROWS, Cell, echo, echo_table, safe
from berth.model.dialects import BOUND_WORDS
from berth.model.resources import (
    CPU,
    GPUS,
    MAX_AMOUNT,
    MEMORY,
    PODS,
    format_amount,
    resource_title,
    resource_titles,
)
from berth.model.words import counted
from berth.offline.results import Queue

_USAGE = {"used": "ALLOCATED", "demand": "PENDING"}
_COLUMNS = {
    "yunikorn": {"guaranteed": "GUARANTEED", "max": "MAX", "used": "USED", "demand": "DEMAND"},
    **{
        dialect: {field: word.upper() for field, word in words.items()} | _USAGE
        for dialect, words in BOUND_WORDS.items()
    },
}
"""The amounts of `Queue` that each dialect has, in its own words."""
_KUEUE_TITLES = (
    *("FLAVOR", "RESOURCE", "NOMINAL", "BORROWING LIMIT", "LENDING LIMIT"),
    *("USED", "BORROWED", "PENDING", "SHARE"),
)


def echo_queues(queues: Sequence[Queue], show_all: bool) -> None:
    """A table for each dialect."""
    shown = queues if show_all else _most_telling(queues)
    for number, dialect in enumerate(dict.fromkeys(queue.dialect for queue in shown)):
        if number:
            echo()
        own = [queue for queue in shown if queue.dialect == dialect]
        if dialect == "kueue":
            _echo_kueues(own)
        else:
            named = resource_titles({name for queue in own for name in _resources(queue)})
            rows = [row for queue in own for row in _rows(queue, named)]
            titles = [*_COLUMNS[dialect].values(), "APPS" if dialect == "yunikorn" else "JOBS"]
            echo_table(["QUEUE", "RESOURCE", *titles], rows, right=range(2, 2 + len(titles)))
        for queue in own:
            if queue.inactive:
                echo(safe(f"{_name(queue)} {queue.inactive}"))
    if len(shown) < len(queues):
        echo(f"{counted(len(queues) - len(shown), 'more queue')}; --all shows them")


def bounded(queues: Sequence[Queue]) -> list[Queue]:
    """Beside a plan: of a queue with bounds, only the resources that have one."""

    def narrowed(queue: Queue) -> Queue:
        names = {*queue.guaranteed, *queue.max, *queue.owed}
        used, demand = (
            {k: n for k, n in it.items() if k in names} for it in (queue.used, queue.demand)
        )
        return replace(queue, used=used, demand=demand)

    return list(map(narrowed, queues) if any(it.guaranteed or it.max for it in queues) else queues)


def _most_telling(queues: Sequence[Queue]) -> list[Queue]:
    """Those with demand, then those in use. A parent has both whenever a child has."""
    ranked = sorted(queues, key=lambda queue: (not queue.demand, not queue.used))
    kept = {queue.path for queue in ranked[:MOST_ROWS]}
    return [queue for queue in queues if queue.path in kept]


def _echo_kueues(queues: Sequence[Queue]) -> None:
    """Without the root, which Kueue does not have, and without shares unless it shares fairly."""
    width = len(_KUEUE_TITLES) + any(queue.share is not None for queue in queues)
    rows = [row[:width] for queue in queues if "." in queue.path for row in _flavor_rows(queue)]
    echo_table(["QUEUE", *_KUEUE_TITLES][:width], rows, right=range(3, width))


def _name(queue: Queue) -> str:
    name = queue.path.rpartition(".")[2]
    return name if queue.dialect == "yunikorn" else name.replace("_dot_", ".")


def _flavor_rows(queue: Queue) -> list[list[str | Cell]]:
    _, *cohorts, name = queue.path.split(".")
    label = "  " * len(cohorts) + name.replace("_dot_", ".")
    share = "infinite" if queue.share == MAX_AMOUNT else f"{queue.share or 0:,}"
    rows: list[list[str | Cell]] = []
    for at, it in enumerate(queue.flavors):
        amounts = it.nominal, it.borrowing_limit, it.lending_limit, it.used, it.borrowed
        figures = ["-" if n is None else format_amount(it.resource, n) for n in amounts]
        flavor = "" if at and queue.flavors[at - 1].flavor == it.flavor else it.flavor
        title = resource_title(it.resource) + " shares" * (it.resource in queue.cards)
        rows.append(["", flavor, title, *figures, "", ""])
    first, *others = rows or [["-"] * (len(_KUEUE_TITLES) + 1)]
    return [[label, *first[1:-2], f"{queue.pending or 0:,}", share], *others]


def _resources(queue: Queue) -> set[str]:
    names = {*queue.guaranteed, *queue.max} | ({*queue.used, *queue.demand} - {PODS})
    # KAI counts all makers' GPUs together, and nothing but these.
    return names & {GPUS, CPU, MEMORY} if queue.dialect == "kai" else names


def _rows(queue: Queue, titles: Mapping[str, str]) -> list[list[str | Cell]]:
    is_made = not (queue.configured or queue.inactive)
    label = "  " * queue.path.count(".") + _name(queue) + " (made by a rule)" * is_made
    applications = f"{queue.applications:,}" + (
        f"/{most:,}" if (most := queue.max_applications) else ""
    )
    rows: list[list[str | Cell]] = []
    for resource in sorted(_resources(queue), key=lambda n: (n != CPU, n != MEMORY, n)) or ["-"]:
        columns = [getattr(queue, field) for field in _COLUMNS[queue.dialect]]
        used, bounds = queue.used.get(resource, 0), [it.get(resource, 0) for it in columns[:-2]]
        nearest = min(
            (it for it in bounds if it != used), key=lambda it: abs(it - used), default=None
        )
        amounts = [
            format_amount(resource, it[resource], nearest if it[resource] == used else used)
            if resource in it
            else "-"
            for it in columns
        ]
        title = titles.get(resource, "-")
        if (cards := queue.cards.get(resource)) is not None:
            in_use = (f"{cards:,g}" if it == "used" else "-" for it in _COLUMNS[queue.dialect])
            rows += [["", title, *in_use, ""]] * bool(used)
            title = f"{resource_title(resource)} shares"
        rows.append(["", title, *amounts, ""])
    rows[0][0], rows[0][-1] = label, applications
    return rows
