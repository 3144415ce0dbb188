"""A client of the Container Storage Interface, for a driver on a Unix socket.

The field numbers are those of version 1 of the specification. Every call is idempotent.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from berth.model import wire

T = TypeVar("T")

_CONTROLLER_SERVICE = 1
_CREATE_DELETE, _PUBLISH_UNPUBLISH = 1, 2
_STAGE_UNSTAGE, _NODE_MULTI_WRITER = 1, 5
_SINGLE_NODE_WRITER, _SINGLE_NODE_MULTI_WRITER = 1, 7
_PERMANENT = ("UNIMPLEMENTED", "INVALID_ARGUMENT", "ALREADY_EXISTS", "OUT_OF_RANGE")
_RECONNECT = (("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 2000))


class CsiError(Exception):
    """Whatever its code, the call may have had an effect, or may yet."""

    def __init__(self, call: str, code: str, details: str) -> None:
        super().__init__(f"{call}: {code}: {details[:200]}")
        self.code = code
        self.permanent = code in _PERMANENT
        """The specification says not to repeat the call as it is."""


class Capabilities(NamedTuple):
    node: str
    creates: bool
    attaches: bool
    stages: bool
    access_mode: int
    most_attached: int
    """0 if there is no limit."""


class Disk(NamedTuple):
    """A volume, as the driver knows it."""

    handle: str
    context: dict[str, str]
    fs_type: str
    flags: list[str]


class Driver:
    def __init__(self, socket: str, timeout: float) -> None:
        import grpc  # Most daemons never meet a driver.

        self._timeout = timeout
        self._channel = grpc.aio.insecure_channel(
            f"unix://{socket}", wire.GRPC_OPTIONS + _RECONNECT
        )
        self._capabilities: Capabilities | None = None

    async def close(self) -> None:
        await self._channel.close()

    async def capabilities(self) -> Capabilities:
        if self._capabilities is None:
            await self._call("Identity/GetPluginInfo", {})
            if not await self._ask("Identity/Probe", {}, _is_ready):
                raise CsiError("Probe", "UNAVAILABLE", "the driver is not ready")
            controller: set[int] = set()
            if _CONTROLLER_SERVICE in await self._ask("Identity/GetPluginCapabilities", {}, _kinds):
                controller = await self._ask("Controller/ControllerGetCapabilities", {}, _kinds)
            node = await self._ask("Node/NodeGetCapabilities", {}, _kinds)
            name, limit = await self._ask("Node/NodeGetInfo", {}, _name_and_limit)
            self._capabilities = Capabilities(
                name,
                _CREATE_DELETE in controller,
                _PUBLISH_UNPUBLISH in controller,
                _STAGE_UNSTAGE in node,
                _SINGLE_NODE_MULTI_WRITER if _NODE_MULTI_WRITER in node else _SINGLE_NODE_WRITER,
                limit if _PUBLISH_UNPUBLISH in controller else 0,
            )
        return self._capabilities

    async def create(self, name: str, size: int, parameters: Mapping[str, str], like: Disk) -> Disk:
        def made(reply: wire.Message) -> Disk:
            volume = wire.fields(reply[1][0])
            return like._replace(handle=volume[2][0].decode(), context=wire.string_map(volume[3]))

        use, size_range = await self._capability(like), wire.encode({1: size})
        request: dict[int, wire.Field] = {1: name, 2: size_range, 3: use, 4: parameters}
        return await self._ask("Controller/CreateVolume", request, made)

    async def delete(self, disk: Disk) -> None:
        await self._call("Controller/DeleteVolume", {1: disk.handle})

    async def attach(self, disk: Disk) -> dict[str, str]:
        """Returns what `stage` and `publish` must be told of the attachment."""
        node, use = (await self.capabilities()).node, await self._capability(disk)
        return await self._ask(
            "Controller/ControllerPublishVolume",
            {1: disk.handle, 2: node, 3: use, 6: disk.context},
            lambda reply: wire.string_map(reply[1]),
        )

    async def detach(self, disk: Disk) -> None:
        node = (await self.capabilities()).node
        await self._call("Controller/ControllerUnpublishVolume", {1: disk.handle, 2: node})

    async def stage(self, disk: Disk, attachment: Mapping[str, str], staging: Path) -> None:
        use = await self._capability(disk)
        await self._call(
            "Node/NodeStageVolume",
            {1: disk.handle, 2: attachment, 3: str(staging), 4: use, 6: disk.context},
        )

    async def unstage(self, disk: Disk, staging: Path) -> None:
        await self._call("Node/NodeUnstageVolume", {1: disk.handle, 2: str(staging)})

    async def publish(
        self, disk: Disk, attachment: Mapping[str, str], staging: Path | None, target: Path
    ) -> None:
        use, staged = await self._capability(disk), str(staging or "")
        await self._call(
            "Node/NodePublishVolume",
            {1: disk.handle, 2: attachment, 3: staged, 4: str(target), 5: use, 8: disk.context},
        )

    async def unpublish(self, disk: Disk, target: Path) -> None:
        await self._call("Node/NodeUnpublishVolume", {1: disk.handle, 2: str(target)})

    async def _capability(self, disk: Disk) -> bytes:
        mode = wire.encode({1: (await self.capabilities()).access_mode})
        return wire.encode({2: wire.encode({1: disk.fs_type, 2: disk.flags}), 3: mode})

    async def _call(self, method: str, request: Mapping[int, wire.Field]) -> None:
        await self._ask(method, request, len)

    async def _ask(
        self, method: str, request: Mapping[int, wire.Field], read: Callable[[wire.Message], T]
    ) -> T:
        import grpc

        name = method.partition("/")[2]
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        call = self._channel.unary_unary(f"/csi.v1.{method}")
        try:
            return read(wire.fields(await call(wire.encode(request), timeout=self._timeout)))
        except grpc.aio.AioRpcError as error:
            raise CsiError(name, error.code().name, error.details() or "") from None
        except wire.MALFORMED:
            raise CsiError(name, "INTERNAL", "the reply cannot be read") from None


def _is_ready(reply: wire.Message) -> bool:
    """A driver that does not say is ready."""
    return all(any(wire.numbers(wire.fields(each)[1])) for each in reply[1])


def _name_and_limit(reply: wire.Message) -> tuple[str, int]:
    return wire.text(reply[1]), max(wire.numbers(reply[2]), default=0)


def _kinds(reply: wire.Message) -> set[int]:
    """All three lists of capabilities have one shape."""
    entries = (entry for each in reply[1] for entry in wire.fields(each)[1])
    return {kind for entry in entries for kind in wire.numbers(wire.fields(entry)[1])}
