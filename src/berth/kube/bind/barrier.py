"""Keeping a gang's members in step, since a Binding cannot be undone."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field


@dataclass(slots=True)
class _Group:
    working: set[str] = field(default_factory=set)
    waiting: list[tuple[int, asyncio.Future[None]]] = field(default_factory=list)


class GangBarrier:
    """Holds a gang's members at the end of a phase until none is still at work in it.

    A `key` names the gang and the phase.
    """

    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = {}

    def join(self, key: Hashable, uid: str) -> None:
        self._groups.setdefault(key, _Group()).working.add(uid)

    def leave(self, key: Hashable, uid: str) -> None:
        if (group := self._groups.get(key)) and uid in group.working:
            group.working.remove(uid)
            # Not at once: the rest of its gang may be about to join, or to be withdrawn.
            asyncio.get_running_loop().call_soon(self._open, key)

    async def wait(self, key: Hashable, uid: str, serial: int) -> None:
        """Members go on by `serial`, as kubelet may admit them only in the order decided."""
        self.leave(key, uid)
        if group := self._groups.get(key):
            opened = asyncio.get_running_loop().create_future()
            group.waiting.append((serial, opened))
            await opened

    def _open(self, key: Hashable) -> None:
        if key in self._groups and not self._groups[key].working:
            for _, opened in sorted(self._groups.pop(key).waiting):
                if not opened.cancelled():
                    opened.set_result(None)
