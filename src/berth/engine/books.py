"""Who holds what. Every grant is taken and released here, so the ledgers cannot drift apart."""

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

from berth.fit.census import ARRIVES, LEAVES
from berth.fit.cluster import Cluster
from berth.fit.ledger import Freed, Grant, Grants, Ledger, Topic, Touched
from berth.model.facts import Allotment, Fact
from berth.model.node import Node
from berth.model.pod import Pod

NO_NODE = -1


class Booking(NamedTuple):
    pod: Pod
    node: str
    grants: Grants

    def grant(self, ledger: Ledger[Any, Grant]) -> Grant | None:
        grant: Grant
        for owner, grant in self.grants:
            if owner is ledger:
                return grant
        return None

    @property
    def granted(self) -> list[object]:
        return [grant for _, grant in self.grants]

    @property
    def allotments(self) -> tuple[Allotment, ...]:
        return tuple([grant for _, grant in self.grants if isinstance(grant, Allotment)])


class Books:
    """A booking on a node that is not known counts only in the ledgers that need no node."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.bookings: dict[str, Booking] = {}
        self.facts: dict[tuple[type[Fact], Hashable], Fact] = {}
        self._on_node: dict[str, dict[str, Booking]] = {}
        self.moved: set[str] = set()
        """The nodes whose bookings have changed since the timeline last looked."""

    def on(self, node: str) -> Collection[Booking]:
        return self._on_node.get(node, {}).values()

    def adopted(self, pod: Pod, node: str) -> Booking:
        """What a pod holds that is bound already, whether it fits or not."""
        held = self.bookings.get(pod.uid)
        earlier = dict(held.grants) if held and held.node == node else {}
        grants: Grants = []
        for ledger in self.cluster.ledgers:
            if (grant := ledger.adopt(pod, grants, earlier.get(ledger))) is not None:
                grants.append((ledger, grant))
        return Booking(pod, node, grants)

    def take(self, booking: Booking) -> list[Touched]:
        self.record(booking)
        return self._charge(booking)

    def record(self, booking: Booking) -> None:
        """Replace a booking's record without touching any ledger."""
        self.bookings[booking.pod.uid] = booking
        self.moved.add(booking.node)
        self._on_node.setdefault(booking.node, {})[booking.pod.uid] = booking

    def release(self, uid: str) -> list[Touched]:
        booking = self.bookings.pop(uid)
        self.moved.add(booking.node)
        neighbours = self._on_node[booking.node]
        del neighbours[uid]
        if not neighbours:
            del self._on_node[booking.node]
        return self._refund(booking)

    def put_node(self, node: Node) -> list[Touched]:
        is_new = node.name not in self.cluster.table.columns
        bookings = list(self.on(node.name)) if is_new else []
        touched = [each for booking in bookings for each in self._refund(booking)]
        touched.append(self.cluster.put_node(node))
        return touched + [each for booking in bookings for each in self._charge(booking)]

    def remove_node(self, name: str) -> list[Touched]:
        touched = [each for booking in self.on(name) for each in self._refund(booking)]
        touched.append(self.cluster.remove_node(name))
        return touched + [each for booking in self.on(name) for each in self._charge(booking)]

    def learn(self, kind: type[Fact], key: Hashable, fact: Fact | None) -> list[Topic]:
        old = self.facts.pop((kind, key), None)
        if fact is not None:
            self.facts[kind, key] = fact
        return self.cluster.learn(old, fact)

    def _charge(self, booking: Booking) -> list[Touched]:
        if (column := self.cluster.table.columns.get(booking.node)) is None:
            return [it.take(grant, NO_NODE) for it, grant in booking.grants if not it.needs_node]
        touched = [ledger.take(grant, column) for ledger, grant in booking.grants]
        touched.append(self.cluster.census.move(booking.pod, column, ARRIVES))
        return touched

    def _refund(self, booking: Booking) -> list[Touched]:
        if (column := self.cluster.table.columns.get(booking.node)) is None:
            return [it.release(grant, NO_NODE) for it, grant in booking.grants if not it.needs_node]
        touched = [ledger.release(grant, column) for ledger, grant in booking.grants]
        touched.append(self.cluster.census.move(booking.pod, column, LEAVES))
        touched.append((Freed(column),))
        return touched
