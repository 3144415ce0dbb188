"""What the input says of nodes' cores: warnings for a plan, and one node's holders."""

from collections import defaultdict
from collections.abc import Iterator

from berth.engine.api import Engine, ObjectSeen
from berth.fit.cpus.admission import Kubelet, Usage
from berth.formats.errors import InputError
from berth.formats.kubelet.annotations import TOPOLOGY
from berth.model.cards import Cards
from berth.model.cpus import (
    STALE_AFTER,
    Machine,
    Occupancy,
    Report,
    StaleAgent,
    Unreadable,
    kubelet_uid,
)
from berth.model.frozen import of_type
from berth.model.words import and_more
from berth.offline.arguments import Progress, Sources, collector_paused, named_node
from berth.offline.scenario import Scenario, read_scenario


def occupancy(sources: list[Sources], name: str, progress: Progress | None = None) -> Occupancy:
    """As the node's agent last reported it. Raises `InputError`."""
    with collector_paused():
        scenario = read_scenario(sources, progress)
    details = named_node({node.name: node for node in scenario.nodes}, name, "NODE").details
    machine, report = of_type(Machine, details), of_type(Report, details)
    if unreadable := of_type(Unreadable, details):
        raise InputError(name, None, str(unreadable))
    if machine is None or report is None:
        raise InputError(name, None, f"it has no {TOPOLOGY} annotation; run `berth agent` on it")
    names = {uid: uid for uid in report.strays}
    names |= {kubelet_uid(pod): pod.full_name for pod in scenario.pods if pod.node == name}
    holders = {names[uid]: pinning for uid, pinning in report.pods.items() if uid in names}
    kubelet = Kubelet(machine)
    reserved = kubelet.static.reserved if kubelet.static else 0
    cpus = {holder: pinning.cpus for holder, pinning in holders.items() if pinning.cpus}
    held, warnings = Usage.of(holders.values()).numa, [*filter(None, [kubelet.split_reservation()])]
    return Occupancy(
        name,
        machine.topology,
        reserved,
        "reserved",
        cpus,
        machine.stock,
        held,
        machine.rules,
        warnings,
        of_type(Cards, details),
    )


def mark_stale_agents(engine: Engine, scenario: Scenario, now: float) -> None:
    """A pod's time runs from when kubelet saw it; if kubelet has not, from its creation."""
    overdue = (
        (pod.node, engine.cache.assignments.get(pod.uid))
        for pod in scenario.pods
        if pod.node and (pod.started or pod.created) + STALE_AFTER <= now
    )
    pinnings = ((node, held.grant(engine.cluster.cpus)) for node, held in overdue if held)
    for node in sorted({node for node, pinning in pinnings if pinning and not pinning.reported}):
        engine.handle(ObjectSeen(StaleAgent(node)), scenario.now)


def core_warnings(engine: Engine) -> list[str]:
    """Each once, with the first node or pod that it concerns."""
    subjects: defaultdict[str, list[str]] = defaultdict(list)
    for subject, warning in _findings(engine):
        subjects[warning].append(subject)
    return [
        f"{first}{and_more(len(others))}: {warning}"
        for warning, (first, *others) in subjects.items()
    ]


def _findings(engine: Engine) -> Iterator[tuple[str, str]]:
    table, ledger = engine.cluster.table, engine.cluster.cpus
    for name in sorted(table.columns):
        if (kubelet := ledger.kubelet(table.columns[name])) is None:
            continue
        if warning := kubelet.split_reservation():
            yield name, warning
        has_report = of_type(Report, table.node(table.columns[name]).details) is not None
        for held in engine.cache.on(name):
            if (pinning := held.grant(ledger)) is None or pinning.reported:
                continue
            if held.pod.node and has_report:
                yield (
                    held.pod.full_name,
                    "no agent has reported it, so what it holds is a guess; after"
                    f" {STALE_AFTER:.0f} s of that, a live node is scheduled by quantity",
                )
            elif not held.pod.node and (warning := kubelet.split_cores(pinning)):
                yield held.pod.full_name, warning
