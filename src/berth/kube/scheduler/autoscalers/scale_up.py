"""Which of the pods that lack nodes are shown to autoscalers, and in what form."""

import asyncio
from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from berth.engine.api import Engine, GangChanged, Refused
from berth.kube.scheduler.autoscalers.held_room import HeldRoom
from berth.kube.scheduler.autoscalers.quota import AskedQuota, Asker
from berth.kube.scheduler.autoscalers.stand_ins import MEMBERS, OWN, StandInWriter, Wanted
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.kube.write.conditions import UNSCHEDULABLE, ConditionWriter, condition_reason
from berth.kube.write.writer import Writer
from berth.model.fractions import Fraction
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.shares import Shares
from berth.queues.charges import QuotaNeed, summed

BEYOND_QUOTA, HAS_STAND_IN = "BeyondQuota", "WaitingForNewNode"
REVIEW_EVERY = 1.0

_UNSEEN = (
    *("RoomIsHeld", "RoomIsReserved", "TopologyAffinityError", "SMTAlignmentError"),
    *("UnexpectedAdmissionError", "NodeInsufficientDevice", "Card", "ExclusiveDevice"),
    *("NumaNotFit", "ModeNotFit"),
)
"""The beginnings of the codes by which Berth refuses a node that an autoscaler would accept."""


class ScaleUp:
    """Sets the reason of waiting pods' conditions, and has stand-ins made if they are `enabled`."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        scope: Scope,
        engine: Engine,
        conditions: ConditionWriter,
        enabled: bool,
    ) -> None:
        self._engine, self._conditions, self._enabled = engine, conditions, enabled
        self._stand_ins = StandInWriter(writer, view, scope, self._show)
        self._quota, self._held = AskedQuota(), HeldRoom(engine)
        self._generation = engine.applications.tree.generation
        self._jobs: dict[Hashable, dict[str, Refused]] = {}
        """The pods that lack nodes, by their gang or else their UID."""
        self._job_of: dict[str, Hashable] = {}
        self._missing: dict[Hashable, GangChanged] = {}
        self._askers: dict[Hashable, list[Asker]] = {}
        self._asker_of: dict[str, Asker] = {}
        self._changed: dict[Hashable, None] = {}
        self._shrunk: dict[Hashable, None] = {}
        """These can wait for the next review, so that a large gang's end costs little."""

    def refused(self, decision: Refused) -> None:
        pod = decision.pod
        if pod.is_placeholder or condition_reason(decision.reasons) != UNSCHEDULABLE:
            self.drop(pod.uid)
            return
        gang = self._engine.gangs.of_pod.get(pod.uid)
        if self._job_of.get(pod.uid) != (job := gang.key if gang else pod.uid):
            self.drop(pod.uid)
        self._jobs.setdefault(job, {})[pod.uid], self._job_of[pod.uid] = decision, job
        self._changed[job] = None

    def drop(self, uid: str) -> None:
        """It no longer waits for nodes."""
        if (job := self._job_of.pop(uid, None)) is not None:
            del self._jobs[job][uid]
            self._shrunk[job] = None
            self._show(uid)

    def gang_changed(self, status: GangChanged) -> None:
        self._forget_missing(job := status.gang.key)
        if status.missing and status.oldest and not status.gang.ahead:
            self._missing[job], self._changed[job] = status, None

    def settle(self) -> None:
        """After a batch of decisions, and before any condition of theirs is written."""
        changed, self._changed = self._changed, {}
        if self._generation != (generation := self._engine.applications.tree.generation):
            self._generation, changed = generation, dict.fromkeys(self._jobs) | changed
        for job in changed:
            self._recount(job)

    async def run(self, idle: asyncio.Event) -> None:
        """Until the engine has been `idle` once, an earlier leader's stand-ins are left alone."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_reviewing())
            await idle.wait()
            tasks.create_task(self._stand_ins.work_queue.run())

    async def _keep_reviewing(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_EVERY)
            self.review()

    def review(self) -> None:
        """Follow what no decision announces, such as usage or the end of a gang."""
        for job, status in list(self._missing.items()):
            gang = self._engine.gangs.pod_groups.get(status.gang.key)
            if gang is None or gang.spec is None:
                self._forget_missing(job)
        self._changed, self._shrunk = self._changed | self._shrunk, {}
        self.settle()
        for asker in self._quota.review():
            for uid in asker.uids:
                self._show(uid)
        if self._enabled:
            self._review_held_room()

    def _forget_missing(self, job: Hashable) -> None:
        if (status := self._missing.pop(job, None)) and status.oldest:
            self._changed[job] = None
            self._stand_ins.want(status.oldest.uid, MEMBERS, None)

    def _review_held_room(self) -> None:
        pods = [each.pod for job in self._jobs.values() for each in job.values()]
        if changed := self._held.review({pod.demand.resources for pod in pods}):
            for pod in pods:
                if pod.demand.resources in changed:
                    self._show(pod.uid)

    def _recount(self, job: Hashable) -> None:
        """An asker that is as it was keeps its place."""
        before = {(each.uids, each.need): each for each in self._askers.pop(job, ())}
        found = list(self._needs(job))
        kept = {each: before.pop(each) for each in found if each in before}
        for asker in before.values():
            self._quota.remove(asker)
            for uid in asker.uids:
                if self._asker_of.get(uid) is asker:  # It may have joined another job since.
                    del self._asker_of[uid]
        for each in found:
            asker = kept.get(each) or Asker(*each)
            if each not in kept:
                self._quota.add(asker)
            self._askers.setdefault(job, []).append(asker)
            self._asker_of |= dict.fromkeys(asker.uids, asker)
        for uid in self._jobs.get(job, ()):
            self._show(uid)
        if (status := self._missing.get(job)) and status.oldest:
            self._show(status.oldest.uid)
        if not self._jobs.get(job, True):
            del self._jobs[job]

    def _needs(self, job: Hashable) -> Iterable[tuple[tuple[str, ...], QuotaNeed]]:
        """Of the members that must start together, and then of each further one."""
        quota, pods = self._engine.cache.quota, [it.pod for it in self._jobs.get(job, {}).values()]
        needs = [(pod.uid, it) for pod in pods if isinstance(it := quota.need(pod), QuotaNeed)]
        gang = self._engine.gangs.of_pod.get(pods[0].uid) if pods else None
        together = max(gang.spec.minimum - len(gang.running), 1) if gang and gang.spec else 1
        if first := needs[:together]:
            absent = (quota.least_for(pod) for pod in self._absent(job, pods[0]))
            least = summed([*(need.least for _, need in first), *absent])
            yield tuple(uid for uid, _ in first), first[0][1]._replace(least=least)
        yield from (((uid,), need) for uid, need in needs[together:])

    def _absent(self, job: Hashable, member: Pod) -> Iterable[Pod]:
        if status := self._missing.get(job):
            roles = {role.name: role for role in status.gang.roles}
            for name, count in status.missing:
                if (role := roles.get(name)) and role.template:
                    yield from [replace(member, demand=role.template, details=role.details)] * count

    def _show(self, uid: str) -> None:
        """Bring the pod's condition and stand-ins in line."""
        decision = self._jobs.get(self._job_of.get(uid), {}).get(uid)
        asker = self._asker_of.get(uid) if decision else None
        is_beyond = asker is not None and not asker.is_within
        if self._enabled:
            asks = decision and not is_beyond and self._is_unseen(decision)
            self._stand_ins.want(uid, OWN, Wanted(decision.pod) if decision and asks else None)
            gang = self._engine.gangs.of_pod.get(uid)
            status = self._missing.get(gang.key) if gang else None
            if status and status.oldest and status.oldest.uid == uid:
                wanted = Wanted(status.oldest, status.missing, status.gang)
                self._stand_ins.want(uid, MEMBERS, None if is_beyond else wanted)
        has_own = decision and self._stand_ins.has_own(uid)
        self._conditions.instead(
            uid, BEYOND_QUOTA if is_beyond else HAS_STAND_IN if has_own else None
        )

    def _is_unseen(self, decision: Refused) -> bool:
        """Whether an autoscaler would add nothing for the pod itself."""
        details = decision.pod.details
        if ((shares := of_type(Shares, details)) and not shares.plain) or of_type(
            Fraction, details
        ):
            return True  # No kind of node lists what it asks for.
        codes = [each.refusal.code for each in decision.reasons if each.nodes]
        return any(code.startswith(_UNSEEN) for code in codes) or (
            any(code.startswith("OutOf") for code in codes)
            and self._held.seems_to_fit(decision.pod.demand.resources)
        )
