"""The protocol buffers that Berth exchanges, each with only the fields that it uses.

Fields are spelt as in the `.proto` file that is named, and the library skips all others. An enum is
declared as `int32`, and messages of one shape share a declaration.
"""

from functools import cached_property
from typing import Any

GRPC_OPTIONS = (("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0))
"""For a server on a Unix socket."""

Message = Any
"""Its class is made at run time, so no type checker knows its fields."""


class Schema:
    """Message types by name, each given as `[repeated] TYPE NAME = NUMBER` with `;` between.

    The only map type is `map<string,string>`. The library is imported on first use.
    """

    def __init__(self, **messages: str) -> None:
        self._messages = messages

    def encode(self, message: str, /, **fields: object) -> bytes:
        """A field that is a message is given as a dict. Raises ValueError."""
        encoded: bytes = self._classes[message](**fields).SerializeToString()
        return encoded

    def decode(self, message: str, data: bytes) -> Message:
        """Raises ValueError."""
        from google.protobuf.message import DecodeError

        try:
            return self._classes[message].FromString(data)
        except DecodeError as error:
            raise ValueError(str(error)) from None

    @cached_property
    def _classes(self) -> dict[str, Any]:
        from google.protobuf import descriptor_pb2, message_factory

        # In this edition every field knows whether it was set, and text must be UTF-8.
        file = descriptor_pb2.FileDescriptorProto(
            name="berth.proto", syntax="editions", edition=descriptor_pb2.EDITION_2023
        )
        for name, fields in self._messages.items():
            _declare(file.message_type.add(name=name), fields)
        return message_factory.GetMessages([file])  # in a pool of their own


def _declare(message: Message, fields: str) -> None:
    for declaration in filter(None, fields.split(";")):
        *repeated, type_, name, _, number = declaration.split()
        field = message.field.add(name=name, number=int(number))
        if is_map := type_ == "map<string,string>":
            type_ = f"{name.title().replace('_', '')}Entry"
            entry = message.nested_type.add(name=type_, options={"map_entry": True})
            _declare(entry, "string key = 1; string value = 2")
        field.label = field.LABEL_REPEATED if repeated or is_map else field.LABEL_OPTIONAL
        if type_.islower():
            field.type = field.Type.Value(f"TYPE_{type_.upper()}")
        else:
            field.type, field.type_name = field.TYPE_MESSAGE, type_


# k8s.io/apimachinery: runtime/generated.proto and meta/v1/generated.proto
# k8s.io/api: core/v1/generated.proto and events/v1/generated.proto
KUBERNETES = Schema(
    Unknown="bytes typeMeta = 1; bytes raw = 2",
    Object="ObjectMeta metadata = 1",
    ObjectMeta="""string name = 1; string uid = 5; string resourceVersion = 6;
        repeated string finalizers = 14""",
    MicroTime="int64 seconds = 1; int32 nanos = 2",
    ObjectReference="""string kind = 1; string namespace = 2; string name = 3; string uid = 4;
        string apiVersion = 5""",
    Binding="ObjectMeta metadata = 1; ObjectReference target = 2",
    Event="""ObjectMeta metadata = 1; MicroTime eventTime = 2; string reportingController = 4;
        string reportingInstance = 5; string action = 6; string reason = 7;
        ObjectReference regarding = 8; string note = 10; string type = 11""",
)

# k8s.io/kubelet: podresources/v1/api.proto
POD_RESOURCES = Schema(
    AllocatableResourcesResponse="""repeated ContainerDevices devices = 1;
        repeated int64 cpu_ids = 2; repeated ContainerMemory memory = 3""",
    ContainerDevices="""string resource_name = 1; repeated string device_ids = 2;
        TopologyInfo topology = 3""",
    ContainerMemory="string memory_type = 1; uint64 size = 2; TopologyInfo topology = 3",
    TopologyInfo="repeated NUMANode nodes = 1",
    NUMANode="int64 ID = 1",
)

# The Container Storage Interface, version 1: csi.proto
CSI = Schema(
    Empty="",
    ProbeResponse="BoolValue ready = 1",
    BoolValue="bool value = 1",
    CapabilitiesResponse="repeated Capability capabilities = 1",  # of plugin, controller or node
    Capability="RPC rpc = 1",
    RPC="int32 type = 1",
    NodeGetInfoResponse="string node_id = 1; int64 max_volumes_per_node = 2",
    VolumeCapability="MountVolume mount = 2; AccessMode access_mode = 3",
    MountVolume="string fs_type = 1; repeated string mount_flags = 2",
    AccessMode="int32 mode = 1",
    CreateVolumeRequest="""string name = 1; CapacityRange capacity_range = 2;
        repeated VolumeCapability volume_capabilities = 3; map<string,string> parameters = 4""",
    CapacityRange="int64 required_bytes = 1",
    CreateVolumeResponse="Volume volume = 1",
    Volume="string volume_id = 2; map<string,string> volume_context = 3",
    DeleteVolumeRequest="string volume_id = 1",
    ControllerPublishVolumeRequest="""string volume_id = 1; string node_id = 2;
        VolumeCapability volume_capability = 3; map<string,string> volume_context = 6""",
    ControllerPublishVolumeResponse="map<string,string> publish_context = 1",
    ControllerUnpublishVolumeRequest="string volume_id = 1; string node_id = 2",
    NodeStageVolumeRequest="""string volume_id = 1; map<string,string> publish_context = 2;
        string staging_target_path = 3; VolumeCapability volume_capability = 4;
        map<string,string> volume_context = 6""",
    NodeUnstageVolumeRequest="string volume_id = 1; string staging_target_path = 2",
    NodePublishVolumeRequest="""string volume_id = 1; map<string,string> publish_context = 2;
        string staging_target_path = 3; string target_path = 4;
        VolumeCapability volume_capability = 5; map<string,string> volume_context = 8""",
    NodeUnpublishVolumeRequest="string volume_id = 1; string target_path = 2",
)
