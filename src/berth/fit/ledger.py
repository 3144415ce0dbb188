"""The interfaces of a ledger: the rules, and the usage if any, of one kind of constraint."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from berth.fit.capacity import Capacity, Limit
from berth.fit.columns import Mask
from berth.fit.hints import QueueingHints
from berth.fit.predicates import Predicate
from berth.model.cpus import Locality
from berth.model.frozen import EMPTY
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.refusal import Reason, Refusal
from berth.model.resources import Resources

Need = TypeVar("Need", bound=Hashable)
Grant = TypeVar("Grant")


class NodeChange(NamedTuple):
    """A node that came (no `old`), changed, or went (no `new`)."""

    column: int
    old: Node | None
    new: Node | None


Grants = list[tuple["Allocator[Any, Any]", Any]]
Needs = tuple[tuple["Filter[Any]", Hashable], ...]
"""A demand as the ledgers see it. Pods with equal needs fit the same nodes."""


class Draft(NamedTuple):
    """A placement in the making: the node, and what earlier allocators have granted there."""

    column: int
    grants: Grants
    needs: Needs = ()
    allowances: Mapping[str, int] = EMPTY
    """By resource, the charge above which quota would refuse the pod."""

    def locality(self, pod: Pod) -> Locality:
        """Where the pod's CPUs will lie. Kubelet picks those, so it is the devices that follow."""
        for ledger, need in self.needs:
            if isinstance(ledger, PinsCpus):
                return ledger.locality(need, pod, self.column)
        return EMPTY


# None of these is an ABC, which would slow the `isinstance` of every placement.
class Filter(Generic[Need]):
    """Judges nodes, like a kube-scheduler Filter plugin. It needs `need` and `predicates`."""

    reads: tuple[type[ClusterObject], ...] = ()
    """The kinds of object that `learn` is told of."""

    @abstractmethod
    def need(self, pod: Pod) -> Need | None:
        """This ledger's part of a demand, and its cache key; None if it has no say.

        Pods with equal needs wait together, so a need holds nothing that cannot change the answer.
        """

    @abstractmethod
    def predicates(self, need: Need) -> Iterable[Predicate]:
        """Judge all nodes at once. A predicate fails only the hopeless."""

    def screen(self, need: Need, nodes: Mask) -> None:
        """Clear in `nodes` those that fail a predicate. Override it only to do that faster."""
        for predicate in self.predicates(need):
            nodes &= predicate.passes

    def admits(self, need: Need, column: int) -> bool | None:
        """The screen for one node, or None if that is no quicker than screening them all."""
        return None

    def needs_of_job(self, pods: Sequence[Pod]) -> Sequence[Need | None]:
        """For `limits` and `capacity`: the needs of pods that are placed as one job.

        They are equal for pods that could trade places, and say what the pods share.
        """
        return [self.need(pod) for pod in pods]

    def capacity(self, need: Need, capacity: Capacity) -> None:
        """Add what limits the copies of a need. As it stands, no pod's leaving mends a refusal."""
        self.screen(need, capacity.nodes)

    def is_local(self, need: Need) -> bool:
        """Whether a node's answer depends only on that node and its pods."""
        return not self.reads

    def hints(self, need: Need) -> QueueingHints:
        """The changes, but for `Freed`, after which a node that lacked room might have it."""
        return (self,)

    def caveats(self, pod: Pod, nodes: Mask) -> Iterable[Reason]:
        """Where, among nodes that fit, this ledger's word is worth less than usual, or more."""
        return ()

    def observe(self, change: NodeChange) -> QueueingHints:
        """A node came, changed or went. All its grants are released before it goes."""
        return ()

    def learn(self, old: ClusterObject | None, new: ClusterObject | None) -> QueueingHints:
        """An object came, changed or went."""
        return ()


class Allocator(Filter[Need], Generic[Need, Grant]):
    """Also hands something out, and keeps count of it.

    Grants are plain values that name no column, so that they can be taken again in another cache.
    """

    confirms_alone = False
    """True if `confirms` needs no search first, as a pod may keep what it would not get anew."""

    borrows = False
    """True if its grants may take of another ledger's amounts, which its `limits` do not show."""

    @abstractmethod
    def propose(self, need: Need, pod: Pod, draft: Draft) -> Grant | Refusal | None:
        """Choose what to hand out on a node that passed the screen.

        A pod that is refused here wakes when one of `hints` is touched.
        """

    @abstractmethod
    def adopt(self, pod: Pod, earlier: Grant | None) -> Grant | None:
        """What a bound pod holds. It never refuses.

        `earlier` is what the pod has held on the same node, by a proposal or an adoption.
        """

    @abstractmethod
    def take(self, grant: Grant, column: int) -> QueueingHints: ...

    @abstractmethod
    def release(self, grant: Grant, column: int) -> QueueingHints: ...

    @abstractmethod
    def usage(self, column: int) -> object:
        """All that is taken on a node, as a plain value for `check()` to compare."""

    def limits(self, need: Need) -> Iterable[Limit]:
        """The amounts that many needs compete for. Reservations and waking go by these."""
        return ()

    def is_counted(self, need: Need, column: int) -> bool:
        """Whether `limits` shows every way in which another pod there could take its room."""
        return self.is_local(need)

    def screens_exactly(self, need: Need) -> bool:
        """False if `propose` may refuse a node that passed the screen."""
        return True

    def alternatives(
        self, need: Need, pod: Pod, draft: Draft, peers: Sequence[Need]
    ) -> Iterable[Grant]:
        """Every grant that `propose` could have made, but one of those that suit `peers` alike."""
        return ()

    def confirms(self, need: Need, grant: Grant | None, column: int) -> bool:
        """Whether an earlier choice, released just now, could be made again on a node that fits.

        A node may have room for the pod, and yet no longer where the pod was assumed to have it.
        """
        return True

    def remade(self, pod: Pod) -> Pod:
        """A running pod, changed to ask anew for what it holds and would not keep if moved."""
        return pod

    def presume_gone(self, grant: Grant) -> None:
        """A trial supposes that a bound pod has left, until the grant is taken again.

        It matters where observed objects go on holding what a released pod held, until some
        controller has caught up.
        """
        return


class Chargeable(Allocator[Need, Grant]):
    """Hands out devices, which cost quota on top of the pod's requests."""

    @abstractmethod
    def least_charge(self, pod: Pod) -> Resources:
        """The least that any allotment for this pod would be charged."""

    @abstractmethod
    def charge_varies(self, pod: Pod) -> bool:
        """Whether some allotment for this pod might be charged more than the least."""

    @abstractmethod
    def remoteness(self, need: Need, pod: Pod, column: int, locality: Locality) -> float:
        """The part of the devices that `propose` would grant that lie outside `locality`."""

    def least_charges(self, pods: Sequence[Pod]) -> Sequence[Resources]:
        """The same for each pod of a job. What they share is left out."""
        return [self.least_charge(pod) for pod in pods]


class PinsCpus(Allocator[Need, Grant]):
    """Hands out whole CPUs, near which a pod's devices should lie."""

    @abstractmethod
    def locality(self, need: Need, pod: Pod, column: int) -> Locality:
        """Where the CPUs that `propose` would grant lie, or could lie."""
