"""What a bound pod holds: the agent's report where that is complete, and else a prediction."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from berth.fit.cpus.admission import Admitted, Kubelet, Usage
from berth.fit.cpus.memory_manager import released
from berth.fit.hints import QueueingHint, Stale, StaleNode
from berth.model.cpus import (
    Asks,
    ByNuma,
    Containers,
    Machine,
    Pinning,
    Report,
    by_numa,
    kubelet_uid,
    left_of,
    peak,
)
from berth.model.cpusets import union
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY, is_bytes

_RELEASED = Pinning(reported=True)


def usage_of(kubelet: Kubelet | None, report: Report, pinnings: Sequence[Pinning]) -> Usage:
    """Free memory is the report's, with its pods that have gone and those that have come since."""
    usage = Usage.of(pinnings)
    if kubelet is None or not kubelet.machine.manages(MEMORY):
        return usage
    reported = Counter(each.numa for each in report.pods.values())
    present = Counter(each.numa for each in pinnings)
    free = {}
    for name, stock in kubelet.machine.stock.items():
        if is_bytes(name):
            left = dict(report.free.get(name, ())) or left_of(stock, _blocks(reported, name))
            left = released(stock, left, _blocks(reported - present, name))
            free[name] = left_of(tuple(left.items()), _blocks(present - reported, name))
    return usage._replace(free=by_numa(free))


def _blocks(pods: Counter[FrozenMap[ByNuma]], resource: str) -> ByNuma:
    return tuple(sorted(block for each in pods.elements() for block in each.get(resource, ())))


def held_by(
    pod: Pod, kubelet: Kubelet, report: Report, pinnings: Iterable[Pinning], earlier: Pinning | None
) -> Pinning | None:
    """`pinnings` are those that are taken on its node, and `earlier` what it has held so far."""
    containers = of_type(Containers, pod.details)
    entry = report.pods.get(kubelet_uid(pod))
    if not (containers and _is_awaited(containers.asks, kubelet.machine)):
        return entry
    if entry and _is_whole(entry, containers.asks, kubelet.machine):
        return entry
    if earlier:  # An entry that was there and is gone belongs to a pod that has ended.
        return (entry or _RELEASED) if earlier.reported else earlier
    if entry:
        return Pinning(entry.cpus, entry.numa)
    # The rest of the report counts too, as its pods may be adopted after this one.
    usage = usage_of(kubelet, report, list({*pinnings, *report.pods.values()}))
    answer = kubelet.admit(containers.asks, usage)
    return answer.pinning(containers.names) if isinstance(answer, Admitted) else Pinning()


def news(node: str, old: Report, new: Report) -> Iterator[QueueingHint]:
    """The pods that must be adopted again."""
    for uid in old.pods.keys() | new.pods.keys():
        if old.pods.get(uid) != new.pods.get(uid):
            # A static pod's UID is a bare hash, and not that of the mirror pod in the cache.
            yield Stale(uid) if "-" in uid else StaleNode(node)


def _is_awaited(asks: Asks, machine: Machine) -> bool:
    """Whether kubelet will write this pod into a checkpoint."""
    return any(n and machine.manages(r) for ask in asks for r, n in ask.amounts.items())


def _is_whole(entry: Pinning, asks: Asks, machine: Machine) -> bool:
    """Kubelet writes after each container, so an entry can be read before it is complete."""
    held = {resource: sum(n for _, n in amounts) for resource, amounts in entry.numa.items()}
    held[CPU] = union(entry.cpus.values()).bit_count()
    # An init container's memory is given back once the next container starts.
    lasting = peak(tuple(ask for ask in asks if ask.role != "init"))
    return all(
        held.get(resource, 0) >= (lasting.get(resource, 0) if is_bytes(resource) else amount)
        for resource, amount in peak(asks).items()
        if machine.manages(resource)
    )
