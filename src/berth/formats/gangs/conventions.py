"""A gang's name starts with its convention, so that no two in a namespace can collide."""

from enum import StrEnum


class Convention(StrEnum):
    """The systems whose labels or objects can declare a gang."""

    VOLCANO = "volcano"
    COSCHEDULING = "coscheduling"
    KUBERNETES = "podgroup"
    WORKLOAD = "workload"
    """Kubernetes 1.35: a Workload, one of its groups, and perhaps a replica key."""
    APPLICATION = "application"
    """YuniKorn's task groups."""
    KUEUE = "kueue"
    OWNER = "owner"
    """All pods of one workload: its kind and its name."""

    def gang(self, *names: str) -> str:
        return "/".join((self, *names))


POD_GROUP_APIS = {
    Convention.VOLCANO: "scheduling.volcano.sh",
    Convention.COSCHEDULING: "scheduling.x-k8s.io",
    Convention.KUBERNETES: "scheduling.k8s.io",
}


def pod_group_of(gang: str) -> tuple[str, str] | None:
    """The API group and name of the gang's PodGroup, if its convention has one."""
    convention, _, name = gang.partition("/")
    return next(((api, name) for each, api in POD_GROUP_APIS.items() if each == convention), None)


def pattern_of(gang: str) -> str | None:
    """For one replica of a Workload's group: the gang whose object describes every replica."""
    convention, *names = gang.split("/")
    if convention == Convention.WORKLOAD and len(names) == 3:
        return Convention.WORKLOAD.gang(*names[:2])
    return None


def volcano_queue(name: str | None) -> str:
    """Volcano stores `default` where nobody wrote a queue, so that is no user's choice."""
    return "" if name in (None, "default") else name or ""
