"""All the input's workloads together: which of them speak, and what they make and drop."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from berth.formats.files.expansion import Expansion
from berth.formats.files.inventory import Entry, Inventory
from berth.formats.files.new_pods import NewPods
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.kubernetes.schema import is_finished
from berth.formats.workloads.apps import Autoscaler, DaemonSet
from berth.formats.workloads.batch import CronJob
from berth.formats.workloads.roles import Workload
from berth.model.node import Node
from berth.model.pod import Pod

MAX_PODS = 1_000_000
"""How many pods all workloads together may ask for."""


def expansions_of(
    inventory: Inventory,
    new: NewPods,
    nodes: Sequence[Node],
    owners: dict[Key, list[Key]],
    is_managed: Callable[[Key], bool],
) -> dict[Key, Expansion]:
    """The top-most workloads speak for all below them. A dumped CronJob does not: it has
    pods only while one of its Jobs runs."""
    workloads = {
        key: entry.object
        for key, entry in inventory.entries.items()
        if isinstance(entry.object, Workload)
        and not (entry.dumped and isinstance(entry.object, CronJob))
    }

    @cache
    def expansion(key: Key) -> Expansion:
        with inventory.entries[key] as entry:
            return Expansion(entry, workloads[key], nodes, new, is_managed(key))

    topmost = [key for key in workloads if workloads.keys().isdisjoint(owners[key])]
    total, least = 0, _autoscaled(inventory.entries)
    for key in topmost:
        workload = workloads[key]
        with inventory.entries[key] as entry:
            total += 0 if workload.finished else workload.stated_size() or expansion(key).size
        total += least.get(key, 0)
        if total > MAX_PODS:
            cause = f"with {entry}, workloads ask for more than {MAX_PODS:,} pods, the limit"
            raise entry.document.error(("spec", "replicas"), cause)
        if entry.previous and expansion(key).may_have_changed:
            warning = (
                f"{entry} keeps its pods, but a snapshot cannot show a changed command or"
                " environment; plan with --cluster or a full dump to compare those"
            )
            inventory.warn(entry.document, ("spec",), warning)
        is_new_daemon = isinstance(workload, DaemonSet) and not entry.dumped
        if is_new_daemon and nodes and expansion(key).is_empty:
            warning = f"{entry} makes no pods: its selector and tolerations match no node"
            inventory.warn(entry.document, ("spec", "template", "spec"), warning)
    return {key: expansion(key) for key in topmost}


def expand(
    entries: Mapping[Key, Entry], expansions: dict[Key, Expansion], owners: dict[Key, list[Key]]
) -> tuple[dict[Key, list[Pod]], set[Key]]:
    """The pods that each workload makes, and the pods that are dropped."""
    members: dict[Key, list[schema.Pod]] = defaultdict(list)
    taken: dict[str, set[str]] = defaultdict(set)
    for key, entry in entries.items():
        if isinstance(entry.object, schema.Pod):
            if not is_finished(entry.object):
                taken[key.namespace].add(key.name)
            for owner in filter(expansions.__contains__, owners[key]):
                members[owner].append(entry.object)
    least = _autoscaled(entries)
    made, dropped = {}, set[Key]()
    for key, expansion in expansions.items():
        with entries[key]:
            made[key], gone = expansion.run(members[key], taken[key.namespace], least.get(key, 0))
        dropped.update(Key("", "Pod", key.namespace, pod.metadata.name or "") for pod in gone)
    return made, dropped


def _autoscaled(entries: Mapping[Key, Entry]) -> dict[Key, int]:
    """The fewest replicas that a HorizontalPodAutoscaler keeps."""
    least = {}
    for key, entry in entries.items():
        if isinstance(entry.object, Autoscaler):
            target = entry.object.spec.scale_target_ref
            scaled = Key("apps", target.kind or "", key.namespace, target.name or "")
            least[scaled] = entry.object.spec.min_replicas or 0
    return least
