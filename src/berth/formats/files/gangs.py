"""What only the whole input tells of its gangs: their replicas, successes and claims."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from berth.formats.gangs.conventions import pattern_of
from berth.formats.kubernetes.names import derived_uid
from berth.model.claims import Claim, ClaimTemplate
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
    templates = {
        (it.namespace, it.name): it for it in cluster_objects if isinstance(it, ClaimTemplate)
    }
    completed: list[ClusterObject] = []
    for cluster_object in cluster_objects:
        if isinstance(cluster_object, Gang) and cluster_object.claims:
            claims = []
            for each in cluster_object.claims:
                if not each.claim and (
                    known := templates.get((cluster_object.namespace, each.template or ""))
                ):
                    name = f"{cluster_object.name.rpartition('/')[2]}-{each.entry}-00001"
                    uid = derived_uid("ResourceClaim", cluster_object.namespace, name)
                    completed.append(Claim(cluster_object.namespace, name, uid, known.spec))
                    each = replace(each, claim=name)
                claims.append(each)
            cluster_object = replace(cluster_object, claims=tuple(claims))
        completed.append(cluster_object)
    return completed
