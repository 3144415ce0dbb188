"""Nodes and namespaces, reduced to what scheduling reads, so that a heartbeat is no change."""

from typing import Literal

from berth.model.frozen import EMPTY, Value
from berth.model.queues import NamespaceQuota
from berth.model.resources import Resources
from berth.model.selectors import Labels

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]

HOSTNAME_LABEL = "kubernetes.io/hostname"
NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"


class Taint(Value, frozen=True):
    """Keeps off a node the pods that do not tolerate it."""

    key: str
    value: str
    effect: Effect

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Node(Value, frozen=True):
    """A machine that pods can be placed on."""

    name: str
    allocatable: Resources
    labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    details: tuple[Value, ...] = ()
    """What only one ledger reads, at most one value of each type: its cards, its cores."""


class DeclaredFeatures(Value, frozen=True):
    """A node's detail: what its kubelet says that it can do."""

    names: tuple[str, ...]


class Namespace(Value, frozen=True):
    """A namespace's labels, and the quota that its annotations set."""

    name: str
    labels: Labels = EMPTY
    quota: NamespaceQuota | None = None
