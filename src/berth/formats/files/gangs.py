"""What only the whole input tells of its gangs: their replicas, successes and claims."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from berth.formats.gangs.conventions import pattern_of
from berth.formats.kubernetes.names import derived_uid
from berth.model.claims import Claim, ClaimKey, ClaimTemplate, PodClaim
from berth.model.frozen import all_of
from berth.model.gangs import Gang, GangKey
from berth.model.objects import ClusterObject
from berth.model.pod import Pod


def complete(
    gangs: dict[GangKey, Gang], pods: list[Pod], succeeded: Iterable[Pod]
) -> tuple[list[Gang], list[Pod]]:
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
