"""Keeps the meter in step with the pods, and acts on budgets as they are spent and refilled."""

import math
from collections.abc import Iterable, Iterator

from berth.engine.cache import Assignment
from berth.engine.preemption.evictions import Evictions
from berth.engine.requests import RequestCounter
from berth.engine.state import EngineState
from berth.fit.cards_held import cards_held, cards_offered
from berth.model.gangs import Gang
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY
from berth.model.usage import IDLE, Amounts, History, Span, UsageKey
from berth.policies.preferences import uses_accelerators
from berth.queues.budgets import Balance, Budgets
from berth.queues.states import Stage

_LONGEST_TICK = 300.0
"""Seconds after which the order follows what runs, at the latest."""
_RECOUNT_AFTER = 10.0


def _rate(pod: Pod, gpus: float) -> Amounts:
    resources = pod.demand.resources
    return Amounts(gpus, resources.get(CPU, 0) / 1000, resources.get(MEMORY, 0) / 2**30)


class Accounting:
    """It does nothing until a driver gives it a history, or the queues need one."""

    def __init__(self, state: EngineState, evictions: Evictions, requests: RequestCounter) -> None:
        self._state, self._evictions, self._meter = state, evictions, state.applications.meter
        self._requests = requests
        self._counted_until: float | None = None
        """Before this, the use of pods that were running already is in the history."""
        self._changed: dict[str, None] = {}
        self._gpus: dict[str, float] = {}
        """Of every bound pod that has any, whichever scheduler's it is."""
        self._held = 0.0
        self._has_had_budgets = self._has_backfilled = False
        self._wanting: set[str] = set()
        self._tick, self._flushed = _LONGEST_TICK, -math.inf
        self._nodes_as_of: tuple[object, float] = None, -math.inf

    @property
    def is_due(self) -> bool:
        return bool(self._changed)

    def restore(self, history: History, has_running: bool = True) -> None:
        self._meter.restore(history)
        self._counted_until = history.as_of if has_running else 0
        self._state.timers.set(Budgets, self._state.now, self._review_budgets)
        self._gpus, self._held = {}, 0.0
        self.changed([*self._state.tasks, *self._state.cache.assignments])
        self._requests.changed(self._state.tasks)
        self.configured()

    def configured(self) -> None:
        state, tree = self._state, self._state.applications.tree
        self._meter.now, before = state.now, state.budgets
        state.budgets = Budgets(tree, self._meter, before)
        self._has_had_budgets |= state.budgets.allow_evictions
        half_lives = [each.half_life for each in tree.every_setting() if each.half_life]
        self._tick = min([_LONGEST_TICK, *(each / 100 for each in half_lives)])
        needs_history = half_lives or state.budgets.exist or state.quota.policy.reads_history
        if self._counted_until is None and needs_history:
            self.restore(History(now=state.now))
        self._flushed = -math.inf
        if tree.forest.roots or before.exist or state.budgets.exist:  # What runs is affected.
            self.changed(state.cache.assignments)

    def changed(self, uids: Iterable[str]) -> None:
        """These pods have come, been bound, or entered a queue."""
        if self._counted_until is not None:
            self._changed.update(dict.fromkeys(uids))

    def gone(self, uid: str, ended: float | None, is_evicted: bool) -> None:
        if self._counted_until is not None:
            self.update()
            self._meter.stop(uid, min(ended or math.inf, self._state.now), is_evicted)
            self._changed[uid] = None

    def add_ended(
        self, pod: Pod, gang: Gang | None, started: float, ended: float, is_evicted: bool
    ) -> None:
        """A pod that the engine never saw, for its time after the history that was restored."""
        state, meter = self._state, self._meter
        self.update()
        since, ended = max(started, self._counted_until or 0), min(ended, state.now)
        node = state.cluster.table.get(pod.node or "")
        gpus, model = cards_held(state.cluster, pod, pod.details, node)
        key = UsageKey(state.applications.path_of(pod, gang), pod.submission.user.name, model)
        if since < ended:
            meter.add(Span(key, since, ended, Amounts().plus(_rate(pod, gpus), ended - since)))
            if is_evicted and gpus:
                meter.add(Span(key, ended, ended, Amounts(lost=gpus * (ended - started))))
            state.timers.set_by(Budgets, state.now, self._review_budgets)

    def update(self) -> None:
        if self._counted_until is None:
            return
        state, meter = self._state, self._meter
        meter.now = state.now
        changed, self._changed, self._has_backfilled = self._changed, {}, False
        for uid in changed:
            self._count(uid)
        self._count_cards()
        self._count_idle()
        if changed and state.budgets.exist:
            state.timers.set_by(Budgets, state.now + 1, self._review_budgets)
            if self._has_backfilled:  # What ran before it was seen may have spent a budget.
                self._review_budgets()
        if state.now >= self._flushed + self._tick:
            self._flushed = state.now
            meter.flush()
            if touched := state.quota.policy.history_changed():
                state.backlog.wake([touched, (state.quota, self._evictions.no_victims)])

    def history(self, now: float) -> History:
        """With all that runs, up to now."""
        self._state.now = max(now, self._state.now)
        self.update()
        return self._meter.flush()

    def budgets(self) -> Iterator[tuple[Balance, float]]:
        """Those under which a job has run or waited, with the GPU seconds that each has left."""
        return self._state.budgets.watched()

    def is_over_budget(self, pod: Pod) -> bool:
        """Whether it may be evicted for that."""
        return self._state.spent_budget(pod, stops=False) is not None

    def _count(self, uid: str) -> None:
        state, meter = self._state, self._meter
        task, held = state.tasks.get(uid), state.cache.assignments.get(uid)
        if task and uses_accelerators(task.pod) and not task.pod.blockers:
            self._wanting.add(uid)
        else:
            self._wanting.discard(uid)
        self._held -= self._gpus.pop(uid, 0)
        if held and held.pod.node:
            self._count_bound(held)
        elif uid in meter.runs:
            meter.stop(uid, state.now)

    def _count_bound(self, held: Assignment) -> None:
        state, meter, pod = self._state, self._meter, held.pod
        node = state.cluster.table.get(held.node)
        gpus, model = cards_held(state.cluster, pod, (grant for _, grant in held.grants), node)
        if gpus:
            self._gpus[pod.uid], self._held = gpus, self._held + gpus
        if not ((application := state.applications.of_pod.get(pod.uid)) and application.path):
            return
        key = UsageKey(application.path, application.first.submission.user.name, model)
        rate = _rate(pod, gpus)
        if (run := meter.runs.get(pod.uid)) is None:
            # Kubernetes cuts times to whole seconds, which would add half of one to every run.
            is_new = pod.started is None or pod.started > state.now - 1.5
            started = state.now if is_new else pod.started or 0
            since = max(started, self._counted_until or 0)
            meter.start(pod.uid, key, rate, started, since)
            self._has_backfilled |= since < state.now - _RECOUNT_AFTER
        elif (run.key, run.rate) != (key, rate):
            meter.stop(pod.uid, state.now)
            meter.start(pod.uid, key, rate, run.started, state.now)
        if gpus and state.budgets.exist:
            state.budgets.spent(application, stops=True)  # From now on they are watched.
        if gpus and self._has_had_budgets:
            self._evictions.track(pod)

    def _count_cards(self) -> None:
        state, (counted, when) = self._state, self._nodes_as_of
        version = state.cluster.table.version, state.cluster.claims.version
        if version != counted and (state.now >= when + _RECOUNT_AFTER or not self._meter.cards):
            self._meter.cards = cards_offered(state.cluster)
            self._nodes_as_of = version, state.now

    def _count_idle(self) -> None:
        meter, now = self._meter, self._state.now
        idle = max(round(meter.cards - self._held, 6), 0) if self._wanting else 0
        if idle != (run.rate.gpus if (run := meter.runs.get("")) else 0):
            meter.stop("", now)
            if idle:
                meter.start("", IDLE, Amounts(idle), now, now)

    def _review_budgets(self) -> None:
        state = self._state
        self.update()
        changed, soonest = state.budgets.review()
        if soonest < math.inf:
            state.timers.set_by(Budgets, soonest, self._review_budgets)
        if changed:
            self._apply(changed)

    def _apply(self, balances: list[Balance]) -> None:
        state = self._state
        for application in list(state.applications.active):
            for uid in application.pods if any(it.covers(application) for it in balances) else ():
                if (task := state.tasks.get(uid)) is None:
                    self._evictions.track(state.cache.assignments[uid].pod)
                elif task.stage in (Stage.WAITING, Stage.BLOCKED) and not task.verdict:
                    self._requests.changed((uid,))
                    state.requeue(task)
