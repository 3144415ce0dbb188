"""The answer of `berth leftovers`. A `command` is a line for a POSIX shell, or None."""

import shlex
from collections.abc import Sequence

import msgspec

from berth.formats.kubernetes import schema
from berth.model.answers import Result


class WaitingPod(msgspec.Struct, frozen=True):
    """A pod that still waits for Berth, and how to move it to another scheduler."""

    namespace: str
    name: str
    controller: str | None
    """As `Kind/name`."""
    recreated: bool | None
    """Whether its controller would make another. None for a kind that Berth does not know."""
    advice: str
    command: str | None


class NodeLock(msgspec.Struct, frozen=True):
    """A device plugin's lock on a node, and how to clear it."""

    node: str
    key: str
    owner: str | None
    state: str
    why: str
    command: str | None


class Leftover(msgspec.Struct, frozen=True):
    """Any other object that Berth left, and how to remove it."""

    kind: str
    namespace: str | None
    name: str
    why: str
    command: str | None

    @classmethod
    def of(cls, kind: str, metadata: schema.Metadata, why: str, command: str | None) -> "Leftover":
        return cls(kind, metadata.namespace, metadata.name or "", why, command)


class Leftovers(Result, frozen=True):
    """The whole report."""

    running: bool
    """A Berth holds its Lease, so all this may be work in progress."""
    pods: list[WaitingPod]
    locks: list[NodeLock]
    others: list[Leftover]
    warnings: list[str]
    commands: list[str] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        """Pods come last, once their templates have changed and no webhook is in their way."""
        lines = [each.command for each in self.others]
        lines += [each.command for each in self.locks] + [each.command for each in self.pods]
        self.commands.extend(filter(None, lines))


class Kubectl:
    """Writes command lines. `flags` point them at the cluster that was read."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self._start = ["kubectl", *flags]

    def line(self, *words: str) -> str:
        return shlex.join([*self._start, *words])

    def on(self, verb: str, kind: str, metadata: schema.Metadata, *words: str) -> str:
        where = ["-n", metadata.namespace] if metadata.namespace else []
        return self.line(*where, verb, f"{kind.lower()}/{metadata.name}", *words)

    def patch(self, kind: str, metadata: schema.Metadata, patch: object, *words: str) -> str:
        style = "--type=json" if isinstance(patch, list) else "--type=merge"
        text = msgspec.json.encode(patch).decode()
        return self.on("patch", kind, metadata, *words, style, "-p", text)
