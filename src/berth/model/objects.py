"""The two open families of values, through which a new ledger's things pass the engine unread."""

from collections.abc import Hashable

from berth.model.frozen import EMPTY, Value
from berth.model.resources import Resources


class ClusterObject(Value, frozen=True):
    """An observed thing that is neither node nor pod: a pod group, a budget, a device slice."""

    @property
    def key(self) -> Hashable:
        """Tells it from the others of its type."""
        raise TypeError(f"{type(self).__name__} has no key")


class Named(ClusterObject, frozen=True):
    """One whose name is unique in the cluster."""

    name: str

    @property
    def key(self) -> str:
        return self.name


class Namespaced(ClusterObject, frozen=True):
    """One whose name is unique in its namespace."""

    namespace: str
    name: str

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.name


class Allotment(Value, frozen=True):
    """A grant that was chosen among several, and that a driver must write down: which devices."""

    @property
    def charge(self) -> Resources:
        """What it adds to the pod's own requests in its queue's usage."""
        return EMPTY
