"""What controllers would do with the whole input: the pods, gangs and claims that they make."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from berth.formats.files.expansion import Expansion
from berth.formats.files.inventory import Entry, Inventory
from berth.formats.files.new_pods import NewPods
from berth.formats.gangs.conventions import pattern_of
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import derived_uid
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.kubernetes.schema import is_finished
from berth.formats.workloads.apps import Autoscaler, DaemonSet
from berth.formats.workloads.batch import CronJob
from berth.formats.workloads.roles import Workload
from berth.formats.workloads.trainer import TrainJob
from berth.model.claims import Claim, ClaimKey, ClaimTemplate, PodClaim
from berth.model.frozen import all_of
from berth.model.gangs import Gang, GangKey
from berth.model.node import Node
from berth.model.objects import ClusterObject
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
    pods only while one of its Jobs runs. Nor does a dumped TrainJob: its runtime may differ."""

    def find(key: Key) -> schema.Object | None:
        return entry.object if (entry := inventory.entries.get(key)) else None

    workloads = {
        key: entry.object.completed(find)
        for key, entry in inventory.entries.items()
        if isinstance(entry.object, Workload)
        and not (entry.dumped and isinstance(entry.object, CronJob | TrainJob))
    }

    @cache
    def expansion(key: Key) -> Expansion:
        with inventory.entries[key] as entry:
            return Expansion(entry, workloads[key], nodes, new, is_managed(key), find)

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


def complete(
    gangs: dict[GangKey, Gang], pods: list[Pod], succeeded: Iterable[Pod]
) -> tuple[list[Gang], list[Pod]]:
    """With what only the whole input tells of its gangs: their replicas and successes."""
    done = Counter((pod.namespace, pod.membership.gang) for pod in succeeded if pod.membership)

    def credited(gang: Gang) -> Gang:
        return replace(gang, succeeded=done[gang.key]) if done[gang.key] > gang.succeeded else gang

    gangs, pods = dict(gangs), list(pods)
    for position, pod in enumerate(pods):
        if (membership := pod.membership) is None:
            continue
        key = pod.namespace, membership.gang
        if membership.declared and key in done:
            membership = replace(membership, declared=credited(membership.declared))
            pods[position] = replace(pod, membership=membership)
        elif key not in gangs and (pattern := gangs.get((key[0], pattern_of(key[1]) or ""))):
            gangs[key] = replace(pattern, name=membership.gang)
    return list(map(credited, gangs.values())), pods


def with_group_claims(cluster_objects: list[ClusterObject]) -> list[ClusterObject]:
    """With the claims that a controller would make for pod groups, from their templates."""
    templates = {each.key: each for each in all_of(ClaimTemplate, cluster_objects)}
    completed: list[ClusterObject] = []

    def made(gang: Gang, entry: PodClaim) -> PodClaim:
        template = templates.get(ClaimKey(gang.namespace, entry.template or ""))
        if entry.claim or not template:
            return entry
        name = f"{gang.name.rpartition('/')[2]}-{entry.entry}-00001"
        uid = derived_uid("ResourceClaim", gang.namespace, name)
        completed.append(Claim(gang.namespace, name, uid, template.spec))
        return replace(entry, claim=name)

    for each in cluster_objects:
        if isinstance(each, Gang) and each.claims:
            each = replace(each, claims=tuple(made(each, entry) for entry in each.claims))
        completed.append(each)
    return completed
