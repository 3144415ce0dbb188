"""The input's trees of domains with their free room, and the domains that a plan's gangs span."""

from collections.abc import Iterable

from msgspec.structs import astuple

from berth.engine.api import Engine
from berth.model.pod import Pod
from berth.model.steps import finish
from berth.offline import results
from berth.offline.arguments import Progress, Sources, collector_paused
from berth.offline.scenario import read_scenario
from berth.offline.wording import workload_name
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Picture


def network(sources: list[Sources], progress: Progress | None = None) -> results.Network:
    """As the input has it, with nothing placed. Raises `InputError`."""
    with collector_paused():
        scenario = read_scenario(sources, progress)
        engine = scenario.engine()
        picture = finish(Drawing(engine, Journal(engine), Picture("plan")).draw())
    trees = [
        results.Tree(tree.name, tree.levels, [results.Domain(*astuple(it)) for it in tree.domains])
        for tree in picture.trees
    ]
    outside = [node.name for node in picture.nodes if not (node.domain or node.is_pool)]
    return results.Network(trees, sorted(outside), scenario.warnings)


def gang_spans(engine: Engine, unbound: Iterable[Pod]) -> tuple[results.PlannedGang, ...]:
    held = engine.cache.assignments
    placed = (held[pod.uid].pod for pod in unbound if pod.uid in held)
    firsts: dict[tuple[str, str], Pod] = {}
    for pod in placed:
        if pod.membership:
            firsts.setdefault((pod.namespace, pod.membership.gang), pod)
    gangs = engine.cluster.gangs
    return tuple(
        results.PlannedGang(key[0], workload_name(pod), key[1], size, gangs.span(pod))
        for key, pod in firsts.items()
        if (size := gangs.with_room[key].total()) > 1
    )
