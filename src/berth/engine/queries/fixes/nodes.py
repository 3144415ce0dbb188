"""The remedies that change nodes: lifting cordons, and adding nodes."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from berth.engine.cache import Assignment
from berth.engine.queries.fixes.case import Case, Remedy, Stuck
from berth.engine.queries.fixes.sandbox import ROOMY_NODES, Sandbox
from berth.fit import edits
from berth.fit.gangs import groups_of
from berth.fit.new_nodes import copied_daemons, copied_objects, copies
from berth.fit.new_racks import NewRacks
from berth.model.cards import capacity_of
from berth.model.node import Node
from berth.model.refusal import FixKind, Shortfall
from berth.model.resources import describe_amount
from berth.model.words import counted

_MOST_MODELS = 3
_MOST_PRUNED = 16

Cordon = tuple[str, str]
"""A node, and the id of a card of it or nothing."""


def uncordoning(case: Case, cordoned: Iterable[Node]) -> Remedy | None:
    state, table = case.state, case.state.cluster.table
    affinities = {pod.demand.node_affinity for pod in case.pods}
    wanted = (it for it in cordoned if any(not each or each.matches(it) for each in affinities))
    emptiest = sorted(wanted, key=lambda node: (len(state.cache.on(node.name)), node.name))
    if not emptiest or not (sandbox := Sandbox(case)).is_possible:
        return None

    def place(lifted: Collection[Cordon]) -> list[Assignment] | None:
        nodes = map(table.node, sorted({table.columns[name] for name, _ in lifted}))
        opened = (
            edits.uncordoned(node, [card for name, card in lifted if name == node.name])
            for node in nodes
        )
        return sandbox.place(list(opened))

    nodes = emptiest[: ROOMY_NODES + len(case.pods)]
    lifted = [(node.name, card) for node in nodes for card in edits.cordons(node)]
    if not (places := place(lifted)):
        return None
    used = {each.node for each in places}
    needed = [each for each in lifted if each[0] in used]
    if needed != lifted and (fewer := place(needed)):
        lifted, places = needed, fewer
    for cordon in reversed(lifted) if 1 < len(lifted) <= _MOST_PRUNED else ():
        if (rest := [each for each in lifted if each != cordon]) and (fewer := place(rest)):
            lifted, places = rest, fewer
    if not lifted:
        return None
    names = [f"the card {card} of {node}" if card else node for node, card in lifted]
    code = "CardCordoned" if lifted[0][1] else "NodeUnschedulable"
    lack = lifted[0][0], Shortfall(code, f"{names[0]} is cordoned")
    return Remedy(FixKind.UNCORDON, f"uncordon {', '.join(names)}", places, lack=lack)


def adding(case: Case) -> Remedy | None:
    """The nodes are what `plan --add-nodes` makes. Their capacity counts in the trial."""
    if not (sandbox := Sandbox(case)).is_possible:
        return None
    size, stuck = len(case.selection.chosen), case.stuck()
    lacking = size - len(stuck.placed) if stuck else size
    for model, each, words in _models(case, sandbox, stuck):
        place = partial(_with_copies, case, sandbox, model)
        too_few, count = 0, min(max(math.ceil(lacking / each), 1), size)
        if not (places := place(count)):
            too_few, count = count, size
            if too_few == size or not (places := place(count)):
                continue
        # The estimate is most often the least, and one more trial shows that.
        guess = count - 1 if not too_few else (too_few + count) // 2
        while too_few < guess < count:
            if fewer := place(guess):
                count, places = guess, fewer
            else:
                too_few = guess
            guess = (too_few + count) // 2
        _count_capacity(case, model, count)
        words = f"add {counted(count, 'node')} like {model.name}{words}"
        return Remedy(FixKind.ADD, words, places, copies_of=model.name)
    return None


def _models(case: Case, sandbox: Sandbox, stuck: Stuck | None) -> Iterator[tuple[Node, int, str]]:
    """Nodes to copy: each with the members that it holds at most, and how it is changed."""
    bounds, table = sandbox.bounds, case.state.cluster.table
    job, seen = bounds.job, set[object]()
    kind = job.kind_of[stuck.pod.uid] if stuck else job.kinds[0]
    when_empty = bounds.when_empty()[job.kinds.index(kind)]
    useful = np.minimum(when_empty, len(kind.pods))
    # Of those that hold as many, the smallest.
    for at in np.lexsort((when_empty, -useful))[: np.count_nonzero(useful)].tolist():
        node = table.node(int(bounds.columns[at]))
        if node.allocatable not in seen:
            seen.add(node.allocatable)
            yield node, int(useful[at]), ""
        if len(seen) == _MOST_MODELS:
            return
    if stuck and stuck.misses.node and (nearest := table.get(stuck.misses.node)):
        daemons = [it.pod for it in case.state.cache.on(nearest.name) if it.pod.is_node_bound]
        larger = []
        for amount in filter(None, (each.miss.amount for each in stuck.misses.lacks)):
            name = amount.resource
            total = amount.wanted + sum(pod.demand.resources.get(name, 0) for pod in daemons)
            if amount.in_all is not None and amount.in_all < total:
                nearest = edits.offering(nearest, name, total)
                is_of_card = name not in nearest.allocatable
                larger.append(describe_amount(name, total, total) + " on each card" * is_of_card)
        if larger or not seen:
            yield nearest, 1, f", but with {' and '.join(larger)}" * bool(larger)


def _with_copies(case: Case, sandbox: Sandbox, model: Node, count: int) -> list[Assignment] | None:
    cluster, like = case.state.cluster, model.name
    racks = NewRacks(cluster.table, cluster.network, sandbox.objects, like)
    added: Sequence[Node] = racks.labelled(copies(model, count, cluster.table.columns))
    objects = copied_objects(sandbox.objects, like, added)
    if any(map(groups_of, case.pods)):
        objects += racks.hyper_nodes(added)
    pods = (held.pod for held in case.state.cache.on(like))
    daemons = [pod for pod in pods if pod.is_node_bound and not pod.terminating]
    return sandbox.place(added, objects, copied_daemons(daemons, added))


def _count_capacity(case: Case, model: Node, count: int) -> None:
    """Some queues' limits are shares of it."""
    total = case.state.cluster.resources.total
    before = dict(total)
    case.trial.on_rollback(partial(total.update, before))
    case.trial.on_rollback(total.clear)
    for name, amount in capacity_of(model).items():
        total[name] = total.get(name, 0) + count * amount
    case.raising.divide_anew()
