"""Why pods failed, for the page. The watch leaves failed pods out, so it only sees them go."""

import asyncio
from contextlib import suppress

import msgspec

from berth.kube.api import PODS, ApiError, Client
from berth.kube.api.errors import UNDECODABLE
from berth.model.exits import describe_exit
from berth.picture.journal import Journal

_PAUSE = 0.05


class _Terminated(msgspec.Struct, rename="camel"):
    exit_code: int = 0
    reason: str = ""


class _State(msgspec.Struct):
    terminated: _Terminated | None = None


class _Container(msgspec.Struct):
    name: str = ""
    state: _State | None = None


class _Status(msgspec.Struct, rename="camel"):
    """Without the messages, which may quote a command or its output."""

    phase: str = ""
    reason: str = ""
    init_container_statuses: list[_Container] = []
    container_statuses: list[_Container] = []


class _Metadata(msgspec.Struct):
    uid: str = ""


class _Pod(msgspec.Struct):
    metadata: _Metadata
    status: _Status


class FailureReader:
    """Reads each pod that went without being deleted, once, and only while a page is open."""

    def __init__(self, client: Client, journal: Journal) -> None:
        self._client, self._journal = client, journal
        self._read: set[str] = set()
        self.wanted = asyncio.Event()

    async def run(self) -> None:
        ended = self._journal.ended
        while True:
            await self.wanted.wait()
            self.wanted.clear()
            self._read &= ended.keys()
            for each in reversed([it for uid, it in ended.items() if uid not in self._read]):
                if each.state == "ended" and not each.pod.terminating:
                    with suppress(ApiError, *UNDECODABLE):  # Most often it has been deleted.
                        await self._explain(each.pod.namespace, each.pod.name, each.pod.uid)
                    await asyncio.sleep(_PAUSE)
                self._read.add(each.pod.uid)

    async def _explain(self, namespace: str, name: str, uid: str) -> None:
        stored = await self._client.get(PODS.path(namespace, name), _Pod)
        if stored.metadata.uid == uid and stored.status.phase == "Failed":
            self._journal.failed(uid, _cause(stored.status))


def _cause(status: _Status) -> str:
    causes = [status.reason]
    for each in (*status.init_container_statuses, *status.container_statuses):
        if (end := each.state and each.state.terminated) and end.exit_code:
            reason = f"{end.reason}, " * (end.reason not in ("", "Error"))
            causes.append(f"the container {each.name}: {reason}{describe_exit(end.exit_code)}")
    return "; ".join(filter(None, causes))
