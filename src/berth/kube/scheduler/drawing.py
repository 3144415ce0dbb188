"""The picture of a live cluster: the engine's, with the locks and writes that it cannot see."""

from collections.abc import Iterable

from berth.engine.api import Task
from berth.kube.scheduler.driver import Driver
from berth.kube.scheduler.service import Service
from berth.model.refusal import Reason
from berth.model.steps import Steps
from berth.operations.table import Operation as Turn
from berth.picture import operations
from berth.picture.drawing import Drawing, batches
from berth.picture.values import Operation, Picture

_VOLUME_KINDS = ("PersistentVolume", "PersistentVolumeClaim")


def begin_drawing(service: Service) -> Drawing | Picture:
    term = service.leading()
    if isinstance(term, str):
        return Picture("cluster", notice=term)
    if not term.has_synced:
        return Picture("cluster", notice=f"it is not caught up yet: {term.view.lag or 'starting'}")
    return ClusterDrawing(term)


class ClusterDrawing(Drawing):
    """Draws the page's picture for a leader."""

    def __init__(self, driver: Driver) -> None:
        lag = driver.view.lag
        warnings = [f"nothing is decided, and this may be stale: {lag}"] if lag else []
        picture = Picture("cluster", warnings=warnings + driver.view.problems)
        super().__init__(driver.engine, driver.journal, picture)
        self._driver = driver
        driver.failures.wanted.set()

    def reasons_of(self, task: Task) -> tuple[Reason, ...]:
        return task.told or self._driver.delays.get(task.pod.uid, ())

    def held_up(self) -> Iterable[Task]:
        tasks = filter(None, map(self.engine.tasks.get, self._driver.delays))
        return [task for task in tasks if task.pod.uid in self.engine.cache.assignments]

    def draw_operations(self) -> Steps[None]:
        shares, found = self._driver.shares, self.picture.operations
        for states in batches(list(shares.lock_cache)):
            for node in states:
                found += (operations.lock(node.name, *each) for each in shares.locks(node))
            yield
        for gate in batches(list(self._driver.operations)):
            found += map(self._write, gate)
            yield

    def _write(self, turn: Turn) -> Operation:
        subject = turn.key.subject
        kind, *parts = map(str, subject if isinstance(subject, tuple) else (subject,))
        state = f"{turn.name} waits for {turn.blocker.name}" if turn.blocker else turn.name
        name = "/".join(filter(None, parts))
        if held := self.engine.cache.assignments.get(name):
            return Operation("write", kind, state, held.node, held.pod.full_name)
        if kind in _VOLUME_KINDS:
            return Operation("volume", name, state)
        return Operation("write", f"{kind} {name}", state, name if kind == "node" else None)
