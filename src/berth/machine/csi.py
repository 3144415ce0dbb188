"""A client of the Container Storage Interface, for a driver on a Unix socket.

It speaks version 1 of the specification. Every call is idempotent.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from berth.model.protobuf import CSI, GRPC_OPTIONS, Message

_CONTROLLER_SERVICE = 1
_CREATE_DELETE, _PUBLISH_UNPUBLISH = 1, 2
_STAGE_UNSTAGE, _NODE_MULTI_WRITER = 1, 5
_SINGLE_NODE_WRITER, _SINGLE_NODE_MULTI_WRITER = 1, 7
_PERMANENT = ("UNIMPLEMENTED", "INVALID_ARGUMENT", "ALREADY_EXISTS", "OUT_OF_RANGE")
_UNREADABLE = "the reply cannot be read"
_RECONNECT = (("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 2000))


class CsiError(Exception):
    """A call that failed. Whatever its code, it may have had an effect, or may yet."""

    def __init__(self, call: str, code: str, details: str) -> None:
        super().__init__(f"{call}: {code}: {details[:200]}")
        self.code = code
        self.permanent = code in _PERMANENT
        """The specification says not to repeat the call as it is."""


class Capabilities(NamedTuple):
    """Which steps a driver needs, and what it calls this machine."""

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
    """The connection to one driver. Its methods raise `CsiError`."""

    def __init__(self, socket: str, timeout: float) -> None:
        import grpc  # Most daemons never meet a driver.

        self._timeout = timeout
        self._channel = grpc.aio.insecure_channel(f"unix://{socket}", GRPC_OPTIONS + _RECONNECT)
        self._capabilities: Capabilities | None = None

    async def close(self) -> None:
        await self._channel.close()

    async def capabilities(self) -> Capabilities:
        if self._capabilities is None:
            await self._call("Identity/GetPluginInfo")
            probe = await self._call("Identity/Probe", reply="ProbeResponse")
            if probe.HasField("ready") and not probe.ready.value:  # Silence means ready.
                raise CsiError("Probe", "UNAVAILABLE", "the driver is not ready")
            controller: set[int] = set()
            if _CONTROLLER_SERVICE in await self._supported("Identity/GetPluginCapabilities"):
                controller = await self._supported("Controller/ControllerGetCapabilities")
            node = await self._supported("Node/NodeGetCapabilities")
            info = await self._call("Node/NodeGetInfo", reply="NodeGetInfoResponse")
            self._capabilities = Capabilities(
                info.node_id,
                _CREATE_DELETE in controller,
                _PUBLISH_UNPUBLISH in controller,
                _STAGE_UNSTAGE in node,
                _SINGLE_NODE_MULTI_WRITER if _NODE_MULTI_WRITER in node else _SINGLE_NODE_WRITER,
                max(info.max_volumes_per_node, 0) if _PUBLISH_UNPUBLISH in controller else 0,
            )
        return self._capabilities

    async def create(self, name: str, size: int, parameters: Mapping[str, str], like: Disk) -> Disk:
        reply = await self._call(
            "Controller/CreateVolume",
            reply="CreateVolumeResponse",
            name=name,
            capacity_range={"required_bytes": size},
            volume_capabilities=[await self._capability(like)],
            parameters=parameters,
        )
        if not (volume := reply.volume).volume_id:
            raise CsiError("CreateVolume", "INTERNAL", _UNREADABLE)
        return like._replace(handle=volume.volume_id, context=dict(volume.volume_context))

    async def delete(self, disk: Disk) -> None:
        await self._call("Controller/DeleteVolume", volume_id=disk.handle)

    async def attach(self, disk: Disk) -> dict[str, str]:
        """Returns what `stage` and `publish` must be told of the attachment."""
        reply = await self._call(
            "Controller/ControllerPublishVolume",
            reply="ControllerPublishVolumeResponse",
            volume_id=disk.handle,
            node_id=(await self.capabilities()).node,
            volume_capability=await self._capability(disk),
            volume_context=disk.context,
        )
        return dict(reply.publish_context)

    async def detach(self, disk: Disk) -> None:
        node = (await self.capabilities()).node
        await self._call(
            "Controller/ControllerUnpublishVolume", volume_id=disk.handle, node_id=node
        )

    async def stage(self, disk: Disk, attachment: Mapping[str, str], staging: Path) -> None:
        await self._call(
            "Node/NodeStageVolume",
            volume_id=disk.handle,
            publish_context=attachment,
            staging_target_path=str(staging),
            volume_capability=await self._capability(disk),
            volume_context=disk.context,
        )

    async def unstage(self, disk: Disk, staging: Path) -> None:
        path = str(staging)
        await self._call("Node/NodeUnstageVolume", volume_id=disk.handle, staging_target_path=path)

    async def publish(
        self, disk: Disk, attachment: Mapping[str, str], staging: Path | None, target: Path
    ) -> None:
        await self._call(
            "Node/NodePublishVolume",
            volume_id=disk.handle,
            publish_context=attachment,
            staging_target_path=str(staging or ""),
            target_path=str(target),
            volume_capability=await self._capability(disk),
            volume_context=disk.context,
        )

    async def unpublish(self, disk: Disk, target: Path) -> None:
        await self._call("Node/NodeUnpublishVolume", volume_id=disk.handle, target_path=str(target))

    async def _capability(self, disk: Disk) -> dict[str, object]:
        return {
            "mount": {"fs_type": disk.fs_type, "mount_flags": disk.flags},
            "access_mode": {"mode": (await self.capabilities()).access_mode},
        }

    async def _supported(self, method: str) -> set[int]:
        reply = await self._call(method, reply="CapabilitiesResponse")
        return {each.rpc.type for each in reply.capabilities}

    async def _call(self, method: str, reply: str = "Empty", **fields: object) -> Message:
        import grpc

        name = method.partition("/")[2]
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        call = self._channel.unary_unary(f"/csi.v1.{method}")
        try:
            request = CSI.encode(f"{name}Request", **fields) if fields else b""
            return CSI.decode(reply, await call(request, timeout=self._timeout))
        except grpc.aio.AioRpcError as error:
            raise CsiError(name, error.code().name, error.details() or "") from None
        except ValueError:
            raise CsiError(name, "INTERNAL", _UNREADABLE) from None
