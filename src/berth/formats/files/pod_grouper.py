"""The PodGroups that KAI's pod-grouper would make for pods that have none yet."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from berth.formats.dialects.naming import KAI_PREEMPTIBILITY, KAI_QUEUE, kai_preemptible
from berth.formats.files.inventory import Entry
from berth.formats.gangs.conventions import Convention
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.owners import Key
from berth.formats.objects.members import KAI_MIN_MEMBER, stated_size
from berth.formats.objects.pod_groups import kai_gang
from berth.formats.topology.constraints import gang_membership, regrouped
from berth.model.dialects import Dialect, QueueRef
from berth.model.gangs import Gang, GangKey, Membership, PriorityClass
from berth.model.pod import Owner, Pod

_CLASSES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
"""Those that KAI installs."""
_CLASS_OF_KIND = {"Deployment": "inference", "Notebook": "build"}
_WHOLE = (
    *("JobSet", "LeaderWorkerSet", "RayCluster", "RayJob", "RayService"),
    *("JAXJob", "MPIJob", "PyTorchJob", "TFJob", "XGBoostJob"),
)
"""All the pods of these start together. Any other kind starts with one."""
_REPLICA = "leaderworkerset.sigs.k8s.io/group-index"


def grouped(
    pods: list[Pod],
    gangs: dict[GangKey, Gang],
    entries: Mapping[Key, Entry],
    classes: Sequence[PriorityClass],
) -> list[Pod]:
    """For an input that has KAI's queues. The groups are added to `gangs`."""
    values = _CLASSES | {each.name: each.value for each in classes}
    owners = {key[1:]: entry.object.metadata for key, entry in entries.items()}
    sizes = Counter((pod.namespace, _group(pod)) for pod in pods)

    def member(pod: Pod) -> Pod:
        named, owner = pod.submission.named, pod.owner or Owner("Pod", pod.name)
        metadata = owners.get((owner.kind, pod.namespace, owner.name), schema.NO_METADATA)
        labels = {**pod.demand.labels, **schema.strings(metadata.labels)}
        is_kais = named.dialect is Dialect.KAI if named else KAI_QUEUE in labels
        if not is_kais or (pod.membership and pod.membership.gang.startswith(Convention.KAI)):
            return pod
        own = gang_membership(pod)
        name = own.gang if own else _group(pod)
        whole = sizes[pod.namespace, name] if owner.kind in _WHOLE else 1
        if not own and (pod.namespace, name) not in gangs:
            gang = Gang(pod.namespace, name, stated_size(metadata, KAI_MIN_MEMBER) or whole)
            gangs[gang.key] = kai_gang(gang, labels)
        default = pod.priority or values[_CLASS_OF_KIND.get(owner.kind, "train")]
        preemptible = kai_preemptible(labels.get(KAI_PREEMPTIBILITY))
        ref = QueueRef(Dialect.KAI, labels.get(KAI_QUEUE, ""), preemptible)
        return replace(
            pod,
            priority=values.get(labels.get("priorityClassName", ""), default),
            submission=replace(pod.submission, named=ref),
            membership=own or regrouped(pod, Membership(name)),
        )

    return list(map(member, pods))


def _group(pod: Pod) -> str:
    if pod.owner is None or pod.owner.kind == "Deployment":
        return Convention.OWNER.gang("Pod", pod.name)
    replica = pod.demand.labels.get(_REPLICA)
    return Convention.OWNER.gang(pod.owner.kind, pod.owner.name + f"-{replica}" * bool(replica))
