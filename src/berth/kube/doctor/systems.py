"""The programs that Berth knows, how it finds each in a cluster, and how far it follows them."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from berth.formats.objects.nodes import to_node
from berth.kube.doctor.report import Installed
from berth.kube.doctor.survey import Program, Survey
from berth.model.cards import Cards
from berth.model.frozen import of_type
from berth.model.resources import is_extended
from berth.model.words import counted


class System(NamedTuple):
    """It is installed if one of its programs runs, or its API group is served."""

    name: str
    image: str
    """A pattern for the end of its images' names."""
    group: str
    followed: str
    """What Berth reads of it, or nothing."""
    scheduler: str = ""
    """The `schedulerName` that it answers to."""

    def programs(self, cluster: Survey) -> list[tuple[Program, str]]:
        """Each with its image's tag."""
        pattern = re.compile(rf"(?:.*/)?(?:{self.image})(?::([\w.-]+))?(?:@.*)?")
        found = (
            (each, pattern.fullmatch(image)) for each in cluster.programs for image in each.images
        )
        return [(program, image[1] or "") for program, image in found if image]


_PLANS = "its gangs; plans read its manifests"
_PODS = "it adds nodes for pods that Berth marks Unschedulable"
HAMI = System("HAMi", "hami", "", "its cards, locks and annotations", "hami-scheduler")
VOLCANO = System(
    "Volcano",
    "vc-scheduler",
    "scheduling.volcano.sh",
    "its queues, PodGroups and HyperNodes",
    "volcano",
)
DESCHEDULER = System("Descheduler", "descheduler", "", "")
AUTOSCALERS = (
    System("Cluster Autoscaler", "cluster-autoscaler", "", _PODS),
    System("Karpenter", "karpenter/controller", "karpenter.sh", _PODS),
)
SYSTEMS = (
    System(
        "YuniKorn", r"yunikorn(?=:scheduler-)", "", "its queue file and task groups", "yunikorn"
    ),
    HAMI,
    System("Kueue", "kueue", "kueue.x-k8s.io", "its gates and topologies; plans predict it"),
    VOLCANO,
    System(
        "KAI",
        "kai-scheduler/scheduler",
        "scheduling.run.ai",
        "its queues, PodGroups and GPU fractions",
        "kai-scheduler",
    ),
    System(
        "Scheduler plugins",
        "scheduler-plugins/kube-scheduler",
        "scheduling.x-k8s.io",
        "their PodGroups and ElasticQuotas",
        "scheduler-plugins-scheduler",
    ),
    System(
        "Koordinator",
        "koord-scheduler",
        "scheduling.koordinator.sh",
        "its gangs and ElasticQuotas, but not its devices",
        "koord-scheduler",
    ),
    System("JobSet", "jobset", "jobset.x-k8s.io", _PLANS),
    System("LeaderWorkerSet", "lws", "leaderworkerset.x-k8s.io", _PLANS),
    System("KubeRay", "kuberay/operator", "ray.io", _PLANS),
    System("Kubeflow Trainer", "trainer-controller-manager", "trainer.kubeflow.org", _PLANS),
    System("Kubeflow's training operators", "training-operator|mpi-operator", "", _PLANS),
    System("Spark operator", "spark-operator(?:/controller)?", "sparkoperator.k8s.io", _PLANS),
    *AUTOSCALERS,
    DESCHEDULER,
)


def installed(cluster: Survey) -> Iterator[Installed]:
    for system in SYSTEMS:
        programs = system.programs(cluster)
        if programs or (system.group and system.group in cluster.groups):
            places = ", ".join(sorted({str(program) for program, _ in programs}))
            tags = (tag.removeprefix("scheduler-") for _, tag in programs)
            where = places or f"only its API, {system.group}"
            yield Installed(system.name, next(tags, None) or None, where, system.followed or None)
    yield from _devices(cluster)


def shared_nodes(cluster: Survey) -> list[str]:
    """Those whose cards a plugin of HAMi's has registered."""
    return [each.name for each in cluster.nodes if of_type(Cards, to_node(each).details)]


def _devices(cluster: Survey) -> Iterator[Installed]:
    def on(count: int) -> str:
        return counted(count, "node")

    drivers = {
        (each.spec.driver or "", each.spec.node_name) for each in cluster.slices if each.spec
    }
    for driver, count in sorted(Counter(driver for driver, _ in drivers).items()):
        yield Installed(f"DRA driver {driver}", None, on(count), "its slices, classes and claims")
    offered = (name for each in cluster.nodes for name in to_node(each).allocatable)
    for name, count in sorted(Counter(filter(is_extended, offered)).items()):
        yield Installed(f"Device plugin {name}", None, on(count), "its devices, by count")
    if shared := shared_nodes(cluster):
        yield Installed("HAMi's device plugins", None, on(len(shared)), HAMI.followed)
