"""One term of the live scheduler: it keeps the real driver's protocol, without its I/O.

A placement binds its volumes, waits for its node's agent, writes its claims, and is bound. The
gang's members keep in step, and anything may happen between two steps.
"""

from dataclasses import dataclass

from msgspec.structs import replace

from berth.engine import messages
from berth.engine.core import Engine
from berth.engine.messages import BindFailed, BindStarting, ObjectGone, ObjectSeen, Placed, PodGone
from berth.fit.solver_jobs import Outcome
from berth.kube.bind.cores import CoreOrder
from berth.model.claims import Assumption, Claim, ClaimGrant
from berth.model.frozen import of_type
from berth.model.refusal import Refusal
from berth.model.shares import ShareGrant
from berth.model.volumes import Volume, VolumeClaim, VolumeGrant
from tests.support.simulation.chores import Chores
from tests.support.simulation.cluster import Objects

FAILED = Refusal("BindFailed", "a write was refused")


@dataclass(eq=False)
class Placement:
    placed: Placed
    step: str = "volumes"
    dropped: bool = False

    @property
    def pod(self):
        """As it will be once bound."""
        pod = self.placed.pod
        return replace(pod, node=self.placed.node, details=pod.details + self.record)

    @property
    def record(self):
        return tuple(each for each in self.placed.allotments if isinstance(each, ShareGrant))


class Driver:
    """`witness` hears of every event and decision."""

    def __init__(self, cluster, witness, **options):
        self.engine = Engine(schedulers=["berth"], defer_solving=True, **options)
        self.seen, self.chores = Objects(), Chores()
        self.placements = {}
        """By UID, from the decision until the pod is seen bound or gone, or the room is freed."""
        self.told = {}
        """By UID, the codes in each waiting pod's condition."""
        self.ordering = CoreOrder(self.engine, self._let_through, self.tell)
        self._cluster, self._witness = cluster, witness
        self._cycle = set()

    def hear(self, kind):
        event = self._cluster.watches[kind].popleft()
        if isinstance(event, PodGone) and event.uid in self.engine.evictions.leaving:
            self.chores.add(self._once_released(event))
        else:
            self.tell(event)
        self.ordering.advance(self._cluster.now)

    def tell(self, event):
        self.seen.apply(event)
        self.ordering.notice(event)
        decisions = self.engine.handle(event, self._cluster.now)
        match event:
            case PodGone(uid) | BindFailed(uid):
                self._drop(uid)
            case messages.PodSeen(pod) if pod.node:
                self._drop(pod.uid)
        self._witness.event(event)
        self._carry_out(decisions)

    @property
    def has_work(self):
        wake = self.engine.next_wake
        return self.engine.busy or (wake is not None and wake <= self._cluster.now)

    def decide(self, steps):
        decisions = self.engine.decide(self._cluster.now, steps)
        self._witness.slice()
        self._carry_out(decisions)
        self.ordering.advance(self._cluster.now)

    def _carry_out(self, decisions):
        for decision in decisions:
            self._witness.decision(decision)
            match decision:
                case Placed(pod):
                    self.told.pop(pod.uid, None)
                    self.placements[pod.uid] = placement = Placement(decision)
                    self.chores.add(self._see_through(placement))
                case messages.Withdrawn(pod):
                    self.ordering.withdraw(pod.uid)
                    self._drop(pod.uid)
                case messages.Refused(pod, reasons):
                    self.told[pod.uid] = [reason.refusal.code for reason in reasons]
                    self.chores.add(self._release_leftovers(pod.uid))
                case messages.Nominated(pod, node):
                    self.chores.add(self._note(pod.uid, lambda _, n=node: {"nominated": n}))
                case messages.GangChanged(oldest=pod, reservation=note) if pod and note:
                    self.chores.add(self._note(pod.uid, _noting(note)))
                case messages.Terminate(pod):
                    self.chores.add(self._fail_pod(pod.uid))
                case messages.Evict(pod):
                    self.chores.add(self._evict(pod.uid))
                case messages.Solve(solver_job, effort):
                    self.chores.add(self._solve(solver_job, effort))

    def _drop(self, uid):
        if placement := self.placements.pop(uid, None):
            placement.dropped = True

    def _let_through(self, placed):
        self.placements[placed.pod.uid].step = "claims"

    def _turn(self, key, work):
        yield lambda: key not in self._cycle
        self._cycle.add(key)
        result = yield from work
        self._cycle.remove(key)
        return result

    def _gang_is_past(self, placement, step):
        job_of, uid = self._cluster.job_of, placement.placed.pod.uid
        fellows = (it for other, it in self.placements.items() if job_of[other] == job_of[uid])
        return placement.dropped or not job_of[uid].gang or all(it.step != step for it in fellows)

    def _see_through(self, placement):
        placed = placement.placed
        grant = of_type(VolumeGrant, placed.allotments)
        for use in grant.uses if grant else ():
            if not (yield from self._bind_volume(placement, use)):
                return self._give_up(placement)
        placement.step = "line"
        yield lambda: self._gang_is_past(placement, "volumes")
        if not placement.dropped:
            self.ordering.submit(placed)
            self.ordering.advance(self._cluster.now)
        yield lambda: placement.dropped or placement.step == "claims"
        return (yield from self._turn(placed.pod.uid, self._claim_and_bind(placement)))

    def _claim_and_bind(self, placement):
        grant, uid = of_type(ClaimGrant, placement.placed.allotments), placement.placed.pod.uid
        claims = grant.claims if grant and not placement.dropped else ()
        for claimed in claims:
            if not (yield from self._turn(claimed.key, self._allocate(placement, claimed))):
                self._give_up(placement)
        placement.step = "ready"
        yield lambda: self._gang_is_past(placement, "claims")
        if not placement.dropped:
            self.tell(BindStarting(uid))
        if not placement.dropped:
            self._witness.binding(placement)
            placement.step = "binding"
            if (yield from self._bind(placement)):
                return
        for claimed in claims:
            yield from self._turn(claimed.key, self._release(claimed.key, uid))

    def _bind(self, placement):
        """Without an answer, it may land much later, or never."""
        cluster, placed = self._cluster, placement.placed
        for _ in range(cluster.chance.randint(1, 20) if cluster.fails() else 0):
            yield
        if not cluster.fails() and cluster.bind(placed.pod.uid, placed.node, placement.record):
            self._witness.bound(placement)
            return True
        self.tell(BindFailed(placed.pod.uid, FAILED))
        return False

    def _give_up(self, placement):
        uid = placement.placed.pod.uid
        if not placement.dropped:
            self.tell(BindStarting(uid))
        if not placement.dropped:
            self.tell(BindFailed(uid, FAILED))

    def _is_current(self, kind, key):
        """Whether a write that names the version last seen would be accepted."""
        return self.seen.cluster_objects[kind].get(key) is self._cluster.cluster_objects[kind].get(
            key
        )

    def _bind_volume(self, placement, use):
        cluster, asked = self._cluster, False
        while not placement.dropped:
            claim = self.seen.cluster_objects[VolumeClaim].get(use.key)
            volume = self.seen.cluster_objects[Volume].get(use.volume)
            if claim is None or claim.bound:
                return claim is not None
            shown = (volume and volume.claim == use.key) or claim.selected_node == use.node != ""
            subject = (Volume, use.volume) if use.volume else (VolumeClaim, use.key)
            if not shown and self._is_current(*subject):
                is_free = volume and volume.is_free if use.volume else not claim.selected_node
                if asked or not is_free or cluster.fails():
                    return False
                asked = True
                if use.volume:
                    cluster.reserve_volume(volume, claim)
                else:
                    cluster.select_node(claim, use.node)
            yield
        return False

    def _allocate(self, placement, claimed):
        cluster, key, uid = self._cluster, claimed.key, placement.placed.pod.uid
        written = False
        while not placement.dropped and (claim := cluster.cluster_objects[Claim].get(key)):
            if claim.allocation and claim.allocation.results != claimed.allocation.results:
                break
            if written := uid in claim.reserved_for:
                break
            if not claim.allocation and key not in self.seen.cluster_objects[Assumption]:
                yield lambda: self._is_current(Claim, key)
                held = self.engine.cache.assignments.get(uid)
                if placement.dropped or not self.engine.state.still_fits(held):
                    break
                self.tell(ObjectSeen(Assumption(key, claimed.allocation)))
            yield
            if cluster.fails():
                break
            if claim is cluster.cluster_objects[Claim].get(key):
                cluster.reserve_claim(claim, claimed.allocation, uid)
                self._witness.allocated()
        yield lambda: self._is_current(Claim, key)
        if key in self.seen.cluster_objects[Assumption]:
            self.tell(ObjectGone(Assumption, key))
        return written

    def _release(self, key, uid):
        claim = self._cluster.cluster_objects[Claim].get(key)
        if claim and uid in claim.reserved_for:
            self._cluster.put(claim.without({uid}))
            yield lambda: self._is_current(Claim, key)

    def _release_leftovers(self, uid):
        """Those of a placement that an earlier term left unfinished."""

        def if_it_still_waits(key):
            if uid in self.engine.tasks and uid not in self.placements:
                yield from self._release(key, uid)

        for key in [
            k for k, it in self.seen.cluster_objects[Claim].items() if uid in it.reserved_for
        ]:
            yield from self._turn(key, if_it_still_waits(key))

    def _once_released(self, gone):
        """A preemptor that found its victim gone, and the devices held, would evict again."""
        claims = self.seen.cluster_objects[Claim].values()
        yield lambda: all(gone.uid not in claim.reserved_for for claim in claims)
        self.tell(gone)

    def _note(self, uid, fields):
        def write():
            if (pod := self._cluster.pods.get(uid)) and not self._cluster.fails():
                self._cluster.change(uid, **fields(pod))
            yield

        return self._turn(("note", uid), write())

    def _fail_pod(self, uid):
        yield
        if (name := self._cluster.job_of[uid].name) in self._cluster.jobs:
            self._cluster.cancel(name)

    def _evict(self, uid):
        yield
        if self._cluster.fails() or not self._cluster.evict(uid):
            self.tell(messages.EvictionFailed(uid))

    def _solve(self, solver_job, effort):
        yield
        outcome = Outcome(None, 1) if self._cluster.fails() else solver_job.solve(effort)
        self.tell(messages.Solved(solver_job, outcome))


def _noting(reservation):
    return lambda pod: {"membership": replace(pod.membership, noted=reservation)}
