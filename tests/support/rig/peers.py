"""What a kubelet talks to on its node: a container runtime, and a device plugin.

Admission comes before either does any work. The runtime has no pod network, so kubelet admits
pods and holds their CPUs, but never asks for a container; no real runtime need be installed.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.support.machines import GPU


def field(number, value):
    """One protobuf field: a number, text, or a message's bytes."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


@contextlib.contextmanager
def serving(path, services):
    """`services` holds, by service and method, a reply's bytes or a gRPC handler."""

    def handler(reply):
        if isinstance(reply, bytes):
            return grpc.unary_unary_rpc_method_handler(lambda *_: reply)
        return reply

    handlers = [
        grpc.method_handlers_generic_handler(name, {m: handler(r) for m, r in methods.items()})
        for name, methods in services.items()
    ]
    with ThreadPoolExecutor(4) as threads:
        server = grpc.server(threads, handlers)
        server.add_insecure_port(f"unix://{path}")
        server.start()
        try:
            yield
        finally:
            server.stop(0).wait()


def idle_runtime(path):
    ready = field(1, field(1, "RuntimeReady") + field(2, 1))
    no_network = field(1, field(1, "NetworkReady") + field(3, "NetworkPluginNotReady"))
    empty = ("ListPodSandbox", "ListContainers", "ListContainerStats", "UpdateRuntimeConfig")
    runtime = {
        "Version": field(1, "0.1.0") + field(2, "idle") + field(3, "1.0.0") + field(4, "v1"),
        "Status": field(1, ready + no_network),
        **dict.fromkeys(empty, b""),
    }
    images = {"ListImages": b"", "ImageFsInfo": field(1, field(2, field(1, str(path.parent))))}
    return serving(path, {"runtime.v1.RuntimeService": runtime, "runtime.v1.ImageService": images})


@contextlib.contextmanager
def device_plugin(folder, devices, resource=GPU, allocate=None):
    """Offers one GPU for each item of `devices`, which lists that GPU's NUMA nodes.

    `allocate` is called for each container, with the request's bytes.
    """

    def described(number, nodes):
        topology = field(3, b"".join(field(1, field(1, node)) for node in nodes)) if nodes else b""
        return field(1, field(1, f"gpu-{number}") + field(2, "Healthy") + topology)

    def list_and_watch(_, context):
        closed = threading.Event()
        context.add_callback(closed.set)
        yield b"".join(described(*each) for each in enumerate(devices))
        closed.wait()

    def allocated(request, _):
        if allocate:
            allocate(request)
        return field(1, b"")

    plugin = {
        "GetDevicePluginOptions": b"",
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocated),
    }
    options = [("grpc.default_authority", "localhost")]
    with serving(folder / "gpu.sock", {"v1beta1.DevicePlugin": plugin}):
        with grpc.insecure_channel(f"unix://{folder}/kubelet.sock", options) as channel:
            request = field(1, "v1beta1") + field(2, "gpu.sock") + field(3, resource)
            register = channel.unary_unary("/v1beta1.Registration/Register")
            register(request, timeout=60, wait_for_ready=True)
        yield
