"""What the engine would do for waiting jobs, asked of one that takes no cycles."""

from collections.abc import Hashable, Iterable, Iterator

from berth.engine.cache import Assignment
from berth.engine.core import Engine
from berth.engine.pod_group import PodGroupState, Selection
from berth.engine.progress import Progress
from berth.engine.state import Task
from berth.engine.trial import Trial, single
from berth.model.pod import Pod
from berth.model.refusal import Reason
from berth.queues.order import rank
from berth.queues.states import Stage


class Prospects:
    """A job is a gang that has to start as a whole, or else one pod. Nothing is changed."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._state = engine, engine.state

    def against_starting(self, uid: str) -> tuple[Reason, ...]:
        """What keeps a waiting pod off every node: its own causes, its queue's or its gang's."""
        if (task := self._state.tasks.get(uid)) is None:
            return ()
        if task.stage is Stage.BLOCKED:
            refusal = task.verdict or task.application.refusal
            return tuple(map(Reason, (refusal,) if refusal else self._state.blockers(task)))
        pod_group = self._gang_of(task)
        is_first = pod_group and not pod_group.running
        return self._engine.gangs.judge(pod_group, task) if pod_group and is_first else ()

    def places(self, uids: Iterable[str], most: int) -> list[Assignment]:
        """For the first `most` jobs of these pods, in turn, so that two never get the same room."""
        state, found = self._state, list[Assignment]()
        hopeless: set[Hashable] = set()
        with Trial(state.cache) as trial:
            for task, pod_group in self._jobs(uids, hopeless, most):
                gangs, mark = self._engine.gangs, trial.mark()
                arrange = gangs.arrangement(pod_group, task) if pod_group else single(task.pod)
                if placed := arrange and arrange(
                    trial, lambda pod, only: state.find(pod, None, only)
                ):
                    found += placed
                else:
                    trial.roll_back(mark)
                    hopeless.add(self._kind(task, pod_group))
        return found

    def victims(self, uids: Iterable[str], most: int) -> dict[str, tuple[Pod, ...]]:
        """By the UID of its first pod, whom each unlike job would evict if it were the only one."""
        engine, found = self._engine, {}
        tried: set[Hashable] = set()
        for task, pod_group in self._jobs(uids, tried, most):
            tried.add(self._kind(task, pod_group))
            if pod_group:
                found[task.pod.uid] = engine.gangs.victims(pod_group, task)
            elif not self._state.find(task.pod, None):
                progress = Progress.of_cycle(None, engine.cluster.solver_jobs.deferring)
                outcome = engine.evictions.attempt(
                    task, Selection.of([task.pod]), progress, dry=True
                )
                found[task.pod.uid] = outcome.victims
        return {uid: victims for uid, victims in found.items() if victims}

    def _jobs(
        self, uids: Iterable[str], skipped: set[Hashable], most: int
    ) -> Iterator[tuple[Task, PodGroupState | None]]:
        tasks = filter(None, map(self._state.tasks.get, uids))
        for task in sorted(tasks, key=lambda task: rank(task.pod)):
            pod_group = self._gang_of(task)
            if most and task.stage is Stage.WAITING and self._kind(task, pod_group) not in skipped:
                most -= 1
                yield task, pod_group
                skipped.update([pod_group] if pod_group else ())

    def _kind(self, task: Task, pod_group: PodGroupState | None) -> Hashable:
        pod = task.pod
        return pod_group or (pod.demand, pod.details, pod.priority, task.application)

    def _gang_of(self, task: Task) -> PodGroupState | None:
        gangs = self._engine.gangs
        pod_group = gangs.of_pod.get(task.pod.uid)
        return pod_group if pod_group and gangs.needs_gang_cycle(pod_group, task.pod) else None
