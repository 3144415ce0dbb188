"""Placing a set of pods together, inside one trial.

Equal members are placed exactly: if they fit, a place is found. Unequal ones make this bin packing,
so they go hardest first, under one policy after another, then as `packing` finds. Neither sees
devices, so the last attempts each avoid what ended the one before.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from msgspec.structs import replace

from berth.engine.books import Booking
from berth.engine.gangs.packing import MOST_MEMBERS, Bin, Member, pack
from berth.engine.gangs.roster import Replicas, Selection, role_of
from berth.engine.preemption.victims import VictimSearch
from berth.engine.search import Diagnosis, Needs, Search, needs_of
from berth.engine.state import EngineState
from berth.engine.trial import Placer, Trial
from berth.fit.columns import Floats, Integers, Mask
from berth.fit.gangs import TopologyGroup, gang_grant
from berth.fit.ledger import Changed, Topic
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.policies import DIRECTIONS, Policy

_MOST_RETRIES = 16
_MOST_PLACEMENTS = 2500
"""Over all of a gang's attempts on free room, though it always gets two."""


class GangSearch:
    def __init__(self, state: EngineState, selection: Selection) -> None:
        self._state, self._selection = state, selection
        self._shapes: dict[str, int] = {}
        self._samples: list[Pod] = []
        """One member of each shape."""
        self._rooms: list[Floats] = []
        """For each shape, at most how many fit on each node."""
        self.topics: set[Topic] = {Changed.NODE_ADDED, Changed.NODE_LABELS, state.holds}
        numbers: dict[Needs, int] = {}
        for pod in (*selection.chosen, *selection.spares):
            needs = tuple(n for n in needs_of(state.cluster, pod) if n[0] is not state.quota)
            if needs not in numbers:
                numbers[needs] = len(numbers)
                self._samples.append(pod)
                self._rooms.append(self._survey(pod))
            self._shapes[pod.uid] = numbers[needs]
        self.most_placed = 0
        self.refusals: tuple[Reason, ...] = ()
        """Why the member at which the best attempt ended found no node."""
        self.crowded_out: str | None = None
        """The label of which no one value had room, if that was the trouble."""
        self._placed: list[Booking] = []
        self._urgent: list[int] = []
        """The shapes that go first, as they have been left without room."""
        self._dead_end: tuple[int, set[str]] | None = None
        """The shape at which the last attempt ended, and the nodes that it had used by then."""

    @property
    def is_hopeless(self) -> bool:
        """By counting alone."""
        return not self._may_suffice(self._selection.chosen, [r.sum() for r in self._rooms])

    @cached_property
    def replicas(self) -> list[Replicas]:
        """The chosen members by shape and domain, where no spare of another kind could stand in."""
        kinds: dict[tuple[int, TopologyGroup | None], list[Pod]] = {}
        for pod in self._selection.chosen:
            kinds.setdefault((self._shapes[pod.uid], _required_group(pod)), []).append(pod)
        spares = {(self._shapes[pod.uid], _required_group(pod)) for pod in self._selection.spares}
        return [
            Replicas(_without_topology(pods[0]), len(pods), group.together.key if group else None)
            for (shape, group), pods in kinds.items()
            if spares <= {(shape, group)}
        ]

    def on_free_room(self, trial: Trial, hints: Mapping[str, str]) -> list[Booking] | None:
        state = self._state
        policies: list[Policy] = [state.policy]
        if is_puzzle := len(self._rooms) > 1 and not self.is_hopeless:
            policies += [policy for policy in reversed(DIRECTIONS) if policy != state.policy]
        attempts = max(_MOST_PLACEMENTS // len(self._selection.chosen), 2)
        if hints and (placed := self._run(trial, partial(self._as_hinted, hints), by_domain=False)):
            return placed
        for policy in policies[:attempts]:
            if placed := self._run(trial, partial(self._best, policy)):
                return placed
        supplies = state.cluster.resources.supplies
        packed = self._pack(self._rooms, lambda name: supplies[name].free) if is_puzzle else []
        placed = self._confirm(trial, partial(self._best, state.policy), packed)
        retries = 0 if self.is_hopeless else min(attempts - len(policies), _MOST_RETRIES)
        return placed or self._retry(trial, retries)

    def by_preempting(self, trial: Trial, victims: VictimSearch) -> list[Booking] | None:
        at_best = [victims.room_at_best(pod) for pod in self._samples]
        if not self._may_suffice(self._selection.chosen, [room.sum() for room in at_best]):
            return None
        placed = self._run(trial, victims.place, at_best=at_best)
        placed = placed or self._confirm(
            trial, victims.place, self._pack(at_best, victims.free_at_best)
        )
        return placed and victims.spare_the_needless(placed)

    def by_making_room(self, trial: Trial, place: Placer) -> list[Booking] | None:
        """For a `place` that may clear any node."""
        supplies = self._state.cluster.resources.supplies
        at_best = [
            np.minimum.reduce(
                [supplies[name].offer.allocatable // n for name, n in pod.demand.resources.items()]
            ).astype(np.float64)
            for pod in self._samples
        ]
        if not self._may_suffice(self._selection.chosen, [room.sum() for room in at_best]):
            return None
        return self._run(trial, place, at_best=at_best)

    def _pack(self, rooms: list[Floats], free: Callable[[str], Integers]) -> list[tuple[Pod, int]]:
        """Enough members, each with a node's column; or none."""
        chosen, spares, bound_to_role, _ = self._selection
        if len(chosen) > MOST_MEMBERS or len(rooms) == 1:
            return []
        table, pods = self._state.cluster.table, self._hardest_first(chosen + spares[:MOST_MEMBERS])
        names = sorted({name for pod in pods for name in pod.demand.resources})
        members = [
            Member(
                tuple(pod.demand.resources.get(name, 0) for name in names),
                self._shapes[pod.uid],
                role_of(pod),
                _required_group(pod),
            )
            for pod in pods
        ]
        nowhere = np.zeros(table.width)
        groups = map(_required_group, self._samples)
        domains = [
            table.domains[group.together.key].of_node if group else nowhere for group in groups
        ]
        columns = table.by_name[np.sum(rooms, axis=0)[table.by_name] > 0]
        parts = (
            map(tuple, np.maximum(part, 0).astype(np.int64)[:, columns].T.tolist())
            for part in (
                np.array([free(name) for name in names]),
                np.array(rooms),
                np.array(domains),
            )
        )
        minima = Counter(role_of(pod) for pod in chosen if pod.uid in bound_to_role)
        packed = pack(members, list(map(Bin, *parts)), len(chosen), minima) or {}
        return [(pods[member], columns[number]) for member, number in packed.items()]

    def _confirm(
        self, trial: Trial, place: Placer, packed: list[tuple[Pod, int]]
    ) -> list[Booking] | None:
        columns, mark = {pod.uid: column for pod, column in packed}, trial.mark()
        everywhere = np.arange(self._state.cluster.table.width)

        def as_packed(pod: Pod, _: Mask | None) -> Booking | None:
            return place(pod, everywhere == columns.get(pod.uid))

        if packed and self._fill(trial, as_packed, [pod for pod, _ in packed], None):
            return list(self._placed)
        trial.roll_back(mark)
        return None

    def _retry(self, trial: Trial, times: int) -> list[Booking] | None:
        """The shape that was left over goes first. Failing that, a node that got every member so
        far is left out: they may be tied to the first of them, as by a claim that they share."""
        table = self._state.cluster.table
        allowed = table.occupied.copy()

        def place(pod: Pod, only: Mask | None) -> Booking | None:
            return self._best("spread", pod, allowed if only is None else allowed & only)

        for _ in range(times):
            if self._dead_end is None:
                break
            shape, nodes = self._dead_end
            if nodes and len(self._rooms) > 1 and shape not in self._urgent:
                self._urgent.insert(0, shape)
            elif len(nodes) == 1:
                allowed[table.columns[nodes.pop()]] = False
            else:
                break
            if placed := self._run(trial, place):
                return placed
        return None

    def _best(self, policy: Policy, pod: Pod, only: Mask | None) -> Booking | None:
        return self._state.search(pod, only).best(policy)

    def _as_hinted(self, hints: Mapping[str, str], pod: Pod, only: Mask | None) -> Booking | None:
        return self._state.find(pod, hints.get(pod.uid), only)

    def _survey(self, pod: Pod) -> Floats:
        cluster = self._state.cluster
        search = Search(cluster, pod).without(self._state.quota)
        room = np.where(cluster.table.occupied, float(len(self._selection.chosen)), 0.0)
        self.topics.update(ledger for ledger, _ in search.needs)
        for predicate in Diagnosis(cluster, search).predicates:
            self.topics.update(predicate.topics)
            if predicate.room:
                room = np.minimum(room, np.floor(predicate.room()))
        return room

    def _may_suffice(self, pods: list[Pod], totals: Sequence[Floats | np.float64]) -> Mask:
        """Whether each shape alone has room, given its total in each domain, or in all."""
        others = {self._shapes[pod.uid] for pod in self._selection.spares}
        enough = [
            totals[shape] >= (count if others <= {shape} else 0)
            for shape, count in Counter(self._shapes[pod.uid] for pod in pods).items()
        ]
        all_enough: Mask = np.logical_and.reduce(enough)
        return all_enough

    def _run(
        self, trial: Trial, place: Placer, *, by_domain: bool = True, at_best: Sequence[Floats] = ()
    ) -> list[Booking] | None:
        groups: dict[TopologyGroup | None, list[Pod]] = {}
        for pod in self._hardest_first(self._selection.chosen):
            groups.setdefault(_group(pod) if by_domain else None, []).append(pod)
        start = trial.mark()
        for group in sorted(groups, key=lambda group: group is None):
            for only in self._domains(group, groups[group], at_best):
                mark = trial.mark()
                if self._fill(trial, place, groups[group], only):
                    break
                trial.roll_back(mark)
            else:
                self.crowded_out = group.together.key if group and group.together.required else None
                trial.roll_back(start)
                return None
        return list(self._placed)

    def _hardest_first(self, pods: list[Pod]) -> list[Pod]:
        total = self._state.cluster.resources.total
        scarcity = [float(room.sum()) for room in self._rooms]

        turns = {shape: turn for turn, shape in enumerate(self._urgent)}

        def ease(pod: Pod) -> tuple[int, float, float, int]:
            shape, asked = self._shapes[pod.uid], pod.demand.resources.items()
            size = max(amount / (total.get(name) or 1) for name, amount in asked)
            return turns.get(shape, len(turns)), scarcity[shape], -size, shape

        return sorted(pods, key=ease)

    def _domains(
        self, group: TopologyGroup | None, pods: list[Pod], at_best: Sequence[Floats]
    ) -> Iterator[Mask | None]:
        """The tightest domain that may do comes first, to keep the large for large gangs.

        A preemptor gives its rooms `at_best`, and starts with the roomiest, to evict the fewest.
        """
        cluster = self._state.cluster
        if group and (home := cluster.gangs.home(group)) is not None:
            yield home
        elif group:
            domains = cluster.table.domains[group.together.key]

            def total(room: Floats) -> Floats:
                return np.bincount(domains.of_node, room, len(domains.values)).astype(np.float64)

            room = total(self._rooms[self._shapes[pods[0].uid]])
            hopeful = self._may_suffice(pods, [total(each) for each in at_best or self._rooms])
            order = sorted(range(1, len(room)), key=lambda d: (room[d], domains.values[d]))
            roomiest_first = sorted(order, key=lambda domain: -room[domain])
            # With no hope anywhere, trying the roomiest domain shows what is lacking.
            tried = [d for d in (roomiest_first if at_best else order) if hopeful[d]]
            tried = tried or roomiest_first[:1]
            yield from (domains.of_node == domain for domain in tried)
            if not tried and group.together.required:
                yield None
        if group is None or not group.together.required:
            yield None

    def _fill(self, trial: Trial, place: Placer, pods: list[Pod], only: Mask | None) -> bool:
        """A refused member gets another turn after the others, as it may need one of them."""
        full: set[int] = set()

        def take(pod: Pod) -> bool:
            shape = self._shapes[pod.uid]
            if shape in full or (booking := place(pod, only)) is None:
                full.add(shape)
                return False
            trial.take(booking)
            self._placed.append(booking)
            trial.on_rollback(self._placed.pop)
            return True

        while len(refused := [pod for pod in pods if not take(pod)]) not in (0, len(pods)):
            pods = refused
            full.clear()
        for pod in refused:
            if not any(take(spare) for spare in self._stand_ins(pod, full)):
                self._note_failure(pod)
                return False
        return True

    def _stand_ins(self, pod: Pod, full: set[int]) -> Iterator[Pod]:
        any_role = pod.uid not in self._selection.bound_to_role
        for spare in self._selection.spares:
            unused = (
                self._shapes[spare.uid] not in full and spare.uid not in self._state.books.bookings
            )
            if (
                unused
                and _group(spare) == _group(pod)
                and (any_role or role_of(spare) == role_of(pod))
            ):
                yield spare

    def _note_failure(self, pod: Pod) -> None:
        self._dead_end = self._shapes[pod.uid], {booking.node for booking in self._placed}
        if not self.refusals or len(self._placed) > self.most_placed:
            search = self._state.search(pod)
            search.all_fitting()
            self.most_placed = len(self._placed)
            diagnosis = Diagnosis(self._state.cluster, search)
            self.refusals = diagnosis.reasons()
            self.topics |= diagnosis.topics()


def _without_topology(pod: Pod) -> Pod:
    return replace(pod, membership=pod.membership and replace(pod.membership, together=None))


def _required_group(pod: Pod) -> TopologyGroup | None:
    group = _group(pod)
    return group if group and group.together.required else None


def _group(pod: Pod) -> TopologyGroup | None:
    seat = gang_grant(pod)
    return TopologyGroup(seat.gang, seat.together) if seat and seat.together else None
