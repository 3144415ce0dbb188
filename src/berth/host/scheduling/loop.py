"""The engine on the daemon's event loop: it decides in slices, and sleeps while it has no work."""

import asyncio
from collections.abc import Callable

from berth.engine.api import Decision, Engine, Event, PodGone, PodSeen
from berth.model.pod import Pod
from berth.operations.waiting import steady_time, until_set
from berth.picture.journal import Journal

_SLICE = 256
_PAUSE_WHEN_FULL = 0.05


class EngineLoop:
    """Sends events to the engine, and passes each decision to `act`."""

    def __init__(
        self, engine: Engine, act: Callable[[Decision], object], free_cores: Callable[[], int]
    ) -> None:
        self._engine, self._act, self._free_cores = engine, act, free_cores
        self.journal = Journal(engine)
        self._wakeup, self._freed = asyncio.Event(), asyncio.Event()
        self.pods: set[str] = set()
        """The pods that the engine has, by UID."""

    async def run(self) -> None:
        engine, progressing = self._engine, True
        while True:
            free = self._free_cores()
            steps = free if progressing and free else _SLICE
            for decision in self.journal.decide(steady_time(), steps):
                self._act(decision)
            left = self._free_cores()
            progressing = left < free or not engine.busy
            if free and not left:
                # A refusal costs more than a placement, and a short job's end would make it moot.
                self._freed.clear()
                await until_set(self._freed, _PAUSE_WHEN_FULL)
            elif engine.busy:
                await asyncio.sleep(0)
            else:
                due = engine.next_wake
                self._wakeup.clear()
                await until_set(self._wakeup, None if due is None else due - steady_time())

    def send(self, event: Event) -> None:
        for decision in self.journal.handle(event, steady_time()):
            self._act(decision)
        self._wakeup.set()

    def put_pod(self, pod: Pod) -> None:
        self.pods.add(pod.uid)
        self.send(PodSeen(pod))

    def remove_pod(self, uid: str, *, succeeded: bool = False, ended: float | None = None) -> None:
        self.pods.discard(uid)
        self._freed.set()
        self.send(PodGone(uid, succeeded, ended))
