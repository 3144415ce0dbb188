"""What a pod needs from a node. Pods with equal needs share one `Demand`."""

import re
from typing import Literal

from berth.model.frozen import EMPTY, Value
from berth.model.node import Effect, Node, Taint
from berth.model.resources import Resources
from berth.model.selectors import EVERYTHING, Labels, Selector

ANY_ADDRESS = "0.0.0.0"
_INTEGER = re.compile("0|-?[1-9][0-9]{0,18}")


class NodeTerm(Value, frozen=True):
    """Requirements on a node's labels and fields, all of which must hold."""

    labels: Selector = EVERYTHING
    fields: Selector = EVERYTHING
    """Reads `metadata.name`, the one field that Kubernetes allows here."""


class NodeAffinity(Value, frozen=True):
    """A pod's node selector, with its required and preferred node affinity."""

    selector: Selector = EVERYTHING
    required: tuple[NodeTerm, ...] | None = None
    """One term must match, besides the selector. An empty tuple matches no node."""
    preferred: tuple[tuple[int, NodeTerm], ...] = ()
    """Weights and their terms."""

    def matches(self, node: Node) -> bool:
        fields = {"metadata.name": node.name}
        return self.selector.matches(node.labels) and (
            self.required is None
            or any(
                t.labels.matches(node.labels) and t.fields.matches(fields) for t in self.required
            )
        )


class Toleration(Value, frozen=True):
    """None in a field matches every taint."""

    key: str | None = None
    value: str | None = None
    effect: Effect | None = None
    operator: Literal["Equal", "Gt", "Lt"] = "Equal"
    """How the taint's value must compare with this one."""

    def tolerates(self, taint: Taint) -> bool:
        if self.key not in (None, taint.key) or self.effect not in (None, taint.effect):
            return False
        if self.operator == "Equal":
            return self.value in (None, taint.value)
        own, other = as_integer(self.value or ""), as_integer(taint.value)
        if own is None or other is None:
            return False
        return other > own if self.operator == "Gt" else other < own


def as_integer(text: str) -> int | None:
    """Only the plain spelling of a 64-bit integer counts: no `+`, and no leading zero."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


class HostPort(Value, frozen=True):
    """A port that a pod takes on its node."""

    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def __str__(self) -> str:
        address = "" if self.address == ANY_ADDRESS else f"{self.address}:"
        return f"{address}{self.port}/{self.protocol}"


class PodSet(Value, frozen=True):
    """The pods that match `selector`, in a listed namespace or in one that is selected."""

    selector: Selector
    """`matchLabelKeys` and `mismatchLabelKeys` are already merged in."""
    namespaces: tuple[str, ...] = ()
    """Holds the pod's own namespace if its manifest chose none."""
    namespace_selector: Selector | None = None


class PodTerm(Value, frozen=True):
    """Some pods, and the label that says what is near them."""

    pods: PodSet
    topology_key: str


class PodAffinity(Value, frozen=True):
    """The pods that a pod must, must not, or would like to be near."""

    required: tuple[PodTerm, ...] = ()
    forbidden: tuple[PodTerm, ...] = ()
    preferred: tuple[tuple[int, PodTerm], ...] = ()
    """Weights and their terms; anti-affinity has negative weights."""


class Spread(Value, frozen=True):
    """A topology spread constraint."""

    topology_key: str
    max_skew: int
    selector: Selector
    """`matchLabelKeys` are already merged in."""
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class Demand(Value, frozen=True):
    """The parts of a pod's spec that most ledgers read."""

    resources: Resources
    """The whole pod's effective requests, with `pods: 1`, and without zeros."""
    namespace: str = "default"
    labels: Labels = EMPTY
    """With the namespace, what other pods' affinity and spread rules see."""
    node_affinity: NodeAffinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    ports: tuple[HostPort, ...] = ()
    pod_affinity: PodAffinity | None = None
    spread: tuple[Spread, ...] = ()
    features: tuple[str, ...] = ()
    """What its node must declare."""
