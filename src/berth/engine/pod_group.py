"""What the engine knows of one gang, and which of its members it must place next."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.messages import GangChanged
from berth.engine.progress import Progress
from berth.engine.room.reservation import Kind, Reservation
from berth.fit.gangs import Groups, groups_of, required
from berth.model.gangs import Gang, GangKey, Membership, ReservationNote, Role
from berth.model.pod import Pod, rank_of, role_of
from berth.model.refusal import Reason

LOST_MEMBER_GRACE = 60.0
"""Seconds for which a lost member's room is kept for its replacement."""


class Selection(NamedTuple):
    """The pods that one attempt must place together."""

    chosen: list[Pod]
    spares: list[Pod]
    """Further members, which may stand in for a chosen one that does not fit."""
    bound_to_role: set[str]
    """The UIDs of those chosen for their role, for which only their like may stand in."""
    absent: int
    """How many more would be needed than exist."""

    @classmethod
    def of(cls, pods: Iterable[Pod]) -> "Selection":
        return cls(list(pods), [], set(), 0)


@dataclass(slots=True, eq=False)
class PodGroupState:
    """One gang's declaration, members, placeholders and deadlines."""

    key: GangKey
    spec: Gang | None = None
    members: dict[str, Pod] = field(default_factory=dict)
    """Bound or not; none that is terminating."""
    running: set[str] = field(default_factory=set)
    """The members that are bound or being bound. With the first, a gang can only go forward."""
    placeholders: Reservation = field(init=False)
    """Pods that hold room for members that do not exist yet."""
    placeholder_of: dict[tuple[str, int | None], str] = field(default_factory=dict)
    """By role and rank, the UID of the last placeholder that was made."""
    planned: dict[str, str] = field(default_factory=dict)
    """By UID, the node of each waiting member in a layout for the whole gang."""
    request: str | None = None
    """While its room is asked for: the placeholder that waits in line for it, as a member."""
    promised: ReservationNote | None = None
    """The note that came with the request, until it has been tried."""
    spare: Counter[str | None] | None = None
    """How many members it could lose of each role, and under None in all. None if it is no gang."""
    progress: Progress | None = None
    """Of a search that is undecided."""
    succeeded_in: Counter[str] = field(default_factory=Counter)
    """By role, the members that were seen to succeed."""
    reserved: bool = False
    """It has had its placeholders, and gets no more from its templates."""
    dissolved: bool = False
    urgent: frozenset[str] | None = frozenset()
    """The roles whose members go before all other pods. None is every role."""
    admitted: float | None = None
    broken_since: float | None = None
    holds_until: float = 0.0
    not_before: float = 0.0
    timeouts: int = 0
    reasons: tuple[Reason, ...] = ()
    missing: tuple[tuple[str, int], ...] = ()
    last_status: GangChanged | None = None
    serial: int = 0

    def __post_init__(self) -> None:
        self.placeholders = Reservation(Kind.PLACEHOLDERS, self.key)

    @property
    def has_templates(self) -> bool:
        return self.spec is not None and any(role.template for role in self.spec.roles)

    @property
    def is_ahead(self) -> bool:
        return self.spec is not None and self.spec.ahead

    @property
    def succeeded(self) -> int:
        return self.succeeded_in.total()

    @property
    def bound(self) -> Counter[str]:
        return Counter(role_of(pod) for pod in self.members.values() if pod.node)

    @property
    def oldest(self) -> Pod | None:
        pods = (pod for pod in self.members.values() if not pod.is_placeholder)
        return min(pods, key=lambda p: (p.created, p.position, p.name), default=None)

    def shortfall(self, with_room: Counter[str]) -> tuple[Counter[str], int]:
        """How many are lacking in each role, and in all."""
        minima, total = self._minima()
        by_role = minima - with_room
        return by_role, max(total - with_room.total(), by_role.total())

    def fatal_shortfall(self, with_room: Counter[str]) -> int:
        """How many are lacking of those without which the others are not worth their room."""
        assert self.spec is not None
        if self.running and self.spec.survives_short_role:
            return max(self._minima()[1] - with_room.total(), 0)
        return self.shortfall(with_room)[1]

    def is_urgent(self, pod: Pod) -> bool:
        return self.urgent is None or role_of(pod) in self.urgent

    def is_whole(self, with_room: Counter[str]) -> bool:
        return self.spec is not None and not self.shortfall(with_room)[1]

    def count_spare(self, roles: Iterable[str]) -> None:
        """Given the role of each member that has room and stays."""
        self.spare, with_room = None, Counter(roles)
        if self.spec is not None and not self.dissolved and self.spec.disruption != "Single":
            minima, total = self._minima()
            self.spare = Counter[str | None](dict(with_room - minima))
            goes_whole = self.spec.disruption == "All" or self.fatal_shortfall(with_room)
            self.spare[None] = 0 if goes_whole else with_room.total() - max(total, 0)

    def _minima(self) -> tuple[Counter[str], int]:
        assert self.spec is not None
        if self.spec.ahead:  # One role may end before another has any member.
            left = Counter({it.name: it.minimum for it in self.spec.roles}) - self.succeeded_in
            return left, left.total()
        succeeded = max(self.succeeded, self.spec.succeeded)
        # Nobody knows the roles of the members that have finished.
        minima = Counter({} if succeeded else {role.name: role.minimum for role in self.spec.roles})
        return minima, self.spec.minimum - succeeded

    def select(self, waiting: list[Pod], with_room: Counter[str]) -> Selection:
        by_role, total = self.shortfall(with_room)
        chosen, others = [], []
        for pod in sorted(waiting, key=attrgetter("is_placeholder")) if self.request else waiting:
            if by_role[role_of(pod)] > 0:
                by_role[role_of(pod)] -= 1
                chosen.append(pod)
            elif not pod.is_placeholder:
                others.append(pod)
        assert self.spec is not None
        for role in () if self.reserved else self.spec.roles:
            if role.template:
                chosen += self.placeholders_for(role, by_role.pop(role.name, 0), waiting[0])
        free = max(total - len(chosen) - by_role.total(), 0)
        bound_to_role = {pod.uid for pod in chosen}
        chosen += others[:free]
        absent, spares = total - len(chosen), others[free:]
        # A slice starts whole, so no member of another may stand in for one of its own.
        begun: dict[str, set[Groups]] = {}
        for pod in (it for it in chosen if rank_of(it) is not None) if spares else ():
            begun.setdefault(role_of(pod), set()).add(required(groups_of(pod)))
        spares = [
            pod
            for pod in spares
            if role_of(pod) not in begun or required(groups_of(pod)) in begun[role_of(pod)]
        ]
        return Selection(chosen, spares, bound_to_role, absent)

    def placeholders_for(self, role: Role, count: int, like: Pod) -> Iterator[Pod]:
        assert role.template is not None
        model = replace(like, demand=role.template, details=role.details)
        exist = (pod for pod in self.members.values() if not pod.is_placeholder)
        taken = {rank_of(pod) for pod in exist if role_of(pod) == role.name}
        for rank in [it for it in range(count + len(taken)) if it not in taken][:count]:
            membership = Membership(self.key[1], role.name, role.topology, rank=rank)
            yield self.placeholder(replace(model, membership=membership))

    def placeholder(self, like: Pod) -> Pod:
        self.serial += 1
        name = f"{self.key[1]}-{role_of(like) or 'member'}-placeholder-{self.serial}"
        uid = self.placeholder_of[role_of(like), rank_of(like)] = f"{self.key[0]} {name}"
        return replace(
            like,
            uid=uid,
            name=name,
            node=None,
            terminating=False,
            nominated=None,
            is_placeholder=True,
        )
