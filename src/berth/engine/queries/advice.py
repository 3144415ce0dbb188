"""A pod's whole story: the nodes' verdict, and what its queue, gang and preemption add to it."""

from collections.abc import Hashable

from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.pod_group import PodGroupState, Selection
from berth.engine.preemption.evictions import WOULD_PREEMPT, waiting_for
from berth.engine.progress import Progress
from berth.engine.queries.estimates import reserved_start
from berth.engine.queries.explain import Explainer, Explanation
from berth.engine.queries.fixes.adviser import Advice, Adviser
from berth.engine.state import Task, codes
from berth.engine.trial import Trial
from berth.fit.solver_jobs import UNDECIDED
from berth.model.pod import Pod, role_of
from berth.model.refusal import NearestMiss, Reason, Refusal
from berth.model.steps import Steps, finish
from berth.policies.preferences import uses_accelerators
from berth.queues.charges import summed
from berth.queues.states import Stage
from berth.queues.tree import Application


class JobExplainer:
    """It changes nothing, and is good only until the engine next does."""

    def __init__(self, engine: Engine, adviser: Adviser | None = None) -> None:
        self._engine, self._adviser = engine, adviser or Adviser(engine)
        self._explainer = Explainer(engine.cache, engine.state.search)
        self._advice: dict[Hashable, Advice] = {}
        self._gangs: dict[PodGroupState, tuple[Reason, ...]] = {}
        self._preemptions: dict[Hashable, tuple[Reason, ...]] = {}
        self._histories: dict[Hashable, list[Refusal]] = {}
        self._beside_placeholders: dict[Hashable, Explanation] = {}

    def advise(self, task: Task) -> Explanation:
        """With its job's fixes and start, while the adviser's budget lasts."""
        return finish(self.advising(task))

    def advising(self, task: Task) -> Steps[Explanation]:
        """The same, in steps between which the engine may go on."""
        answer = self.explain(task)
        if not self._is_stuck(task, answer):
            return answer
        key, told = self._job(task), codes(answer.reasons)
        reserved = reserved_start(self._engine, task)
        if key not in self._advice and not self._adviser.budget.is_spent:
            self._advice[key] = yield from self._adviser.advising(task)
        if (advice := self._advice.get(key)) is None:
            untried = answer.nearest or NearestMiss(None, ())
            facts = tuple(replace(each, hint="") for each in untried.shortfalls)
            return replace(answer, nearest=replace(untried, shortfalls=facts), start=reserved)
        start = reserved or (None if WOULD_PREEMPT in told else advice.start)
        return replace(answer, nearest=advice.nearest, start=start)

    def explain(self, task: Task) -> Explanation:
        """Without fixes. `fits` is for the pod on its own, even if its gang keeps it waiting."""
        answer, application, quota = self._causes(task), task.application, self._engine.quota
        notes: list[Refusal] = []
        if application.route and any(reason.nodes for reason in answer.reasons):
            count = application.gang.minimum - application.grants if application.gang else 1
            charge = summed([quota.least_for(task.pod)] * max(count, 1))
            notes += filter(None, [quota.policy.note_on_room(application, charge)])
        if application.queue and any(reason.refusal.curable for reason in answer.reasons):
            notes += self._of_history(application, uses_accelerators(task.pod))
        elif application.queue and answer.fits:
            past = self._of_history(application, uses_accelerators(task.pod))
            answer = replace(answer, notes=(*answer.notes, *map(Reason, past))) if past else answer
        more = *map(Reason, notes), *([task.note] if task.note and answer.reasons else ())
        return replace(answer, reasons=(*answer.reasons, *more)) if more else answer

    def _of_history(self, application: Application, has_gpus: bool) -> list[Refusal]:
        key = application.queue, application.first.submission.user, has_gpus
        if key not in self._histories:
            state = self._engine.state
            budgets = state.budgets.notes(application) if has_gpus else ()
            self._histories[key] = [*state.quota.policy.notes_on_order(application), *budgets]
        return self._histories[key]

    def current_reasons(self, task: Task) -> tuple[Reason, ...]:
        """What a cycle would send now. Nothing if it would place the pod, or cannot tell yet."""
        answer = self._causes(task) if task.stage is Stage.WAITING else Explanation((), ())
        return answer.reasons if self._is_stuck(task, answer) else ()

    def _is_stuck(self, task: Task, answer: Explanation) -> bool:
        if task.stage is not Stage.WAITING or UNDECIDED.code in codes(answer.reasons):
            return False
        if task.pod.uid in self._engine.state.reservations.nomination_of:
            return False
        job = self._job(task)
        return bool(self._gangs[job]) if type(job) is PodGroupState else not answer.fits

    def _causes(self, task: Task) -> Explanation:
        """Without the notes on its queue."""
        engine, pod = self._engine, task.pod
        if task.stage is Stage.BLOCKED:
            refusal = task.verdict or task.application.refusal
            return Explanation(
                (), tuple(map(Reason, (refusal,) if refusal else engine.state.blockers(task)))
            )
        if nomination := engine.state.reservations.nomination_of.get(pod.uid):
            return Explanation((), waiting_for(nomination))
        pod_group = engine.gangs.of_pod.get(pod.uid)
        answer = (
            self._in_placeholders_room(task, pod_group)
            if pod_group
            else self._explainer.explain(pod, self._standing(pod))
        )
        if pod_group and engine.gangs.needs_gang_cycle(pod_group, pod):
            if pod_group not in self._gangs:
                self._gangs[pod_group] = engine.gangs.judge(pod_group, task)
            return replace(answer, reasons=self._gangs[pod_group] or answer.reasons)
        if answer.fits or not (rights := engine.evictions.rights(task)):
            return answer
        key = engine.state.search(pod).key, rights
        if key not in self._preemptions:
            progress = Progress.of_cycle(None, engine.cluster.solver_jobs.deferring)
            outcome = engine.evictions.attempt(task, Selection.of([pod]), progress, dry=True)
            self._preemptions[key] = outcome.reasons
        return replace(answer, reasons=answer.reasons + self._preemptions[key])

    def _standing(self, pod: Pod) -> Hashable:
        reservations = self._engine.state.reservations
        if not reservations.guards_any:
            return None
        standing = reservations.for_now(reservations.standing(pod))
        return standing.bound_by, standing.priority if reservations.nominations else None

    def _job(self, task: Task) -> Hashable:
        """Jobs with the same get the same advice."""
        gangs, pod = self._engine.gangs, task.pod
        if (pod_group := gangs.of_pod.get(pod.uid)) and gangs.needs_gang_cycle(pod_group, pod):
            return pod_group
        state = self._engine.state
        own = state.reservations.backfill_of(pod)
        return state.search(pod).key, self._standing(pod), own

    def _in_placeholders_room(self, task: Task, pod_group: PodGroupState) -> Explanation:
        state, pod = self._engine.state, task.pod
        if not (kept := pod_group.placeholders.roles.get(role_of(pod))):
            return self._explainer.explain(pod, self._standing(pod))
        key = pod_group, role_of(pod), state.search(pod).key
        if key not in self._beside_placeholders:
            with Trial(state.cache) as trial:
                trial.release(next(iter(kept)))
                self._beside_placeholders[key] = Explainer(state.cache, state.search).explain(pod)
        return self._beside_placeholders[key]
