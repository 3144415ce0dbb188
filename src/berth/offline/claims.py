"""Published devices in a plan's results."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from berth.engine.api import Engine
from berth.fit.claims.matching import selects
from berth.fit.claims.survey import Surveyed, survey
from berth.model.claims import Claim, ClaimTemplate, quota_name
from berth.model.devices import DeviceId
from berth.model.frozen import all_of
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.resources import Resources
from berth.offline import results
from berth.offline.scenario import Scenario


def claimed_devices(engine: Engine, pod: Pod) -> Resources:
    """What it takes beyond its own requests, which have its extended resources already."""
    ledger, assignment = engine.cluster.claims, engine.cache.assignments.get(pod.uid)
    if (grant := assignment.grant(ledger) if assignment else None) is None:
        return ledger.least_charge(pod)
    return replace(grant, claims=tuple(each for each in grant.claims if not each.extended)).charge


def with_devices(
    rows: Iterable[results.Capacity], scenario: Scenario, engine: Engine
) -> list[results.Capacity]:
    """Adds a row for each class that some claim asks for, and to an extended resource's row the
    devices that serve it. A partition counts as a device."""
    ledger, extended = engine.cluster.claims, engine.cluster.extended
    classes = _classes_asked(scenario.dumped_objects) & ledger.catalog.classes.keys()
    asked = {pod.demand.resources for pod in scenario.pods} if extended.classes else ()
    resources = {name for each in asked for name in each if name in extended.classes}
    by_name = {row.resource: row for row in rows}
    devices = [it for _, each in survey(ledger) for it in each] if classes or resources else []
    for name in classes:
        by_name[quota_name(name)] = _row(quota_name(name), name, devices, scenario, engine)
    for name in resources:
        served = set(engine.cluster.table.named(extended.from_slices(name)))
        usable = [each for each in devices if (at := _node_of(each)) is None or at in served]
        added = _row(name, extended.classes[name], usable, scenario, engine)
        listed = by_name.get(name) or results.Capacity(name, 0, 0, 0, 0)
        before, after = _requested_on(served, name, scenario, engine)
        by_name[name] = results.Capacity(
            name,
            listed.allocatable + added.allocatable,
            listed.requested_before - before + added.requested_before,
            listed.requested_after - after + added.requested_after,
            max(listed.most_free_on_one_node, added.most_free_on_one_node),
        )
    return list(by_name.values())


def _row(
    name: str, device_class: str, devices: list[Surveyed], scenario: Scenario, engine: Engine
) -> results.Capacity:
    table, held_before = engine.cluster.table, _held(scenario.dumped_objects)
    selectors = engine.cluster.claims.catalog.classes[device_class].selectors
    own = [each for each in devices if selects(selectors, each.offer) is True]
    staying = [each for each in own if _node_of(each) not in scenario.drained_nodes]
    free = Counter(_node_of(each) for each in staying if each.state == "free")
    local = (n for at, n in free.items() if at and (on := table.get(at)) and not on.cordoned)
    return results.Capacity(
        name,
        allocatable=len(staying),
        requested_before=sum(each.offer.id in held_before for each in own),
        requested_after=sum(bool(each.claims) for each in staying),
        most_free_on_one_node=max(local, default=0) + free[None],
    )


def _requested_on(
    nodes: set[str], resource: str, scenario: Scenario, engine: Engine
) -> tuple[int, int]:
    """Before the plan, and after it."""
    dumped, staying = nodes - scenario.added_nodes, nodes - scenario.drained_nodes
    pods = (*scenario.pods, *scenario.replaced)
    before = (pod for pod in pods if (pod.node or scenario.drained_from.get(pod.uid)) in dumped)
    after = (held.pod for node in staying for held in engine.cache.on(node))
    return _total(before, resource), _total(after, resource)


def _total(pods: Iterable[Pod], resource: str) -> int:
    return sum(pod.demand.resources.get(resource, 0) for pod in pods)


def _node_of(surveyed: Surveyed) -> str | None:
    return reach if isinstance(reach := surveyed.offer.device.reach, str) else None


def _classes_asked(objects: Sequence[ClusterObject]) -> set[str]:
    specs = {template.spec for template in all_of(ClaimTemplate, objects)}
    specs |= {claim.spec for claim in all_of(Claim, objects) if not claim.extended}
    return {option.device_class for spec in specs for each in spec.requests for option in each}


def _held(objects: Iterable[ClusterObject]) -> set[DeviceId]:
    allocations = [claim.allocation for claim in all_of(Claim, objects) if claim.allocation]
    return {result.device for each in allocations for result in each.results if not result.admin}
