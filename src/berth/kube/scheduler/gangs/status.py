"""All that a term as leader writes about gangs, joined up."""

import asyncio

from berth.engine.api import GangChanged, Gangs
from berth.kube.scheduler.gangs.pod_groups import PodGroupWriter, Progress
from berth.kube.scheduler.gangs.reservations import ReservationWriter
from berth.kube.scheduler.options import SchedulerOptions
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.kube.write.writer import Writer


class GangStatusWriter:
    """Passes each `GangChanged` on to the writers of PodGroups and reservations."""

    def __init__(
        self,
        writer: Writer,
        view: ClusterView,
        scope: Scope,
        options: SchedulerOptions,
        gangs: Gangs,
    ) -> None:
        self._scope, self._gangs = scope, gangs
        self.reservations = ReservationWriter(writer, view)
        self._pod_groups = PodGroupWriter(writer, view.objects, not options.beside_volcano)

    def changed(self, status: GangChanged) -> None:
        scope, gang = self._scope, status.gang
        if status.oldest:
            is_ours = scope.owns(status.oldest)
        else:
            is_ours = not scope.namespaces or gang.namespace in scope.namespaces
        pod_group = self._gangs.pod_groups.get(gang.key)
        succeeded = max(pod_group.succeeded if pod_group else 0, gang.succeeded)
        self._pod_groups.changed(Progress(status, succeeded), foreign=not is_ours)
        if is_ours and not gang.ahead:  # Whoever asked for its room keeps the note.
            self.reservations.changed(status)

    async def run(self, idle: asyncio.Event) -> None:
        """Until the engine has been `idle` once, a gang may only seem to be without reasons."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.reservations.work_queue.run())
            await idle.wait()
            tasks.create_task(self._pod_groups.work_queue.run())
