"""A CSI driver that makes real bind mounts, and can fail, hang and lie.

It keeps the specification's rules strictly, and notes each one that a caller breaks.
"""

import ctypes
import os
import shutil
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from subprocess import run

import grpc
import pytest
import yaml

from berth.machine.mounts import mounts_under
from berth.model.protobuf import CSI

_libc = ctypes.CDLL(None, use_errno=True)
_MS_BIND, _MNT_DETACH = 4096, 2
_CODES = {"fail": "INTERNAL", "invalid": "INVALID_ARGUMENT", "unimplemented": "UNIMPLEMENTED"}


def bind(source, target):
    if _libc.mount(bytes(source), bytes(target), None, _MS_BIND, None):
        raise OSError(ctypes.get_errno(), "cannot mount", target)


def unbind_all(folder):
    for point in reversed(mounts_under(folder)):
        _libc.umount2(bytes(point), _MNT_DETACH)


@cache
def _works(*command):
    return run(command, capture_output=True).returncode == 0


def require_namespaces():
    if not _works("unshare", "-Urm" if os.geteuid() else "-m", "true"):
        pytest.skip("kernel feature: mount namespaces")


def require_mounts():
    if not _works("unshare", "-m", "true"):
        pytest.skip("kernel feature: mounting needs CAP_SYS_ADMIN")


class CsiDriver(grpc.GenericRpcHandler):
    """`faults[call]` lists what its next calls do: `fail`, `invalid`, `unimplemented`, `lie`,
    `late` (act after the deadline), or an event to hang on. `chance(call)` may name a fault for any
    other call."""

    def __init__(self, station, *, stages=True, timeout=30.0, name="fast", most_attached=0):
        self.folder, self._home = station.folder / f"driver-{name}", station.home.path
        self.folder.mkdir()
        self.calls, self.broken_rules = [], []
        self.faults, self.chance = defaultdict(deque), lambda call: None
        self.attached, self.staged, self.published = set(), {}, defaultdict(set)
        self._stages, self._timeout, self.lock = stages, timeout, threading.RLock()
        self._most_attached = most_attached
        self._running, self._closed = defaultdict(list), threading.Event()
        socket, classes = self.folder / "csi.sock", self._home / "storage.yaml"
        self._home.mkdir(exist_ok=True)
        with classes.open("a") as file:
            yaml.dump({name: {"socket": str(socket), "timeoutSeconds": timeout}}, file)
        self._pool = ThreadPoolExecutor(64)
        self._server = grpc.server(self._pool, [self])
        self._server.add_insecure_port(f"unix://{socket}")

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.stop(0).wait()
        self._pool.shutdown()
        unbind_all(self._home)

    @property
    def volumes(self):
        return sorted(self.folder.glob("berth-*"))

    @property
    def is_idle(self):
        busy = self.attached or self.staged or any(self.published.values())
        return not (busy or any(self._running.values()) or mounts_under(self._home))

    def service(self, details):
        call = details.method.rpartition("/")[2]
        return grpc.unary_unary_rpc_method_handler(lambda data, it: self._serve(call, data, it))

    def _serve(self, call, data, context):
        def kinds(*numbers):
            capabilities = [{"rpc": {"type": n}} for n in numbers]
            return CSI.encode("CapabilitiesResponse", capabilities=capabilities)

        cluster_objects = {
            "GetPluginInfo": b"\n\x10test.example.com",
            "Probe": b"",
            "GetPluginCapabilities": kinds(1),
            "ControllerGetCapabilities": kinds(1, 2) if self._stages else kinds(1),
            "NodeGetCapabilities": kinds(1) if self._stages else b"",
            "NodeGetInfo": CSI.encode(
                "NodeGetInfoResponse", node_id="here", max_volumes_per_node=self._most_attached
            ),
        }
        if call in cluster_objects:
            return cluster_objects[call]
        request = CSI.decode(f"{call}Request", data)
        volume = request.name if call == "CreateVolume" else request.volume_id
        with self.lock:
            self.calls.append(call)
            fault = self.faults[call].popleft() if self.faults[call] else self.chance(call)
            # As real drivers do, it refuses what conflicts with a call that its caller gave up on.
            if any(not other.is_active() for _, other in self._running[volume]):
                context.abort(grpc.StatusCode.ABORTED, "an operation is pending")
            for other, theirs in self._running[volume]:
                parallel = call == other == "NodeUnpublishVolume" or not self._stages
                if not parallel and theirs.time_remaining() > self._timeout / 2:
                    self.broken_rules.append(f"{call} beside {other}")
            self._running[volume].append((call, context))
        try:
            if fault in _CODES:
                context.abort(grpc.StatusCode[_CODES[fault]], "as asked")
            while fault == "late" and context.is_active():
                time.sleep(0.01)
            while isinstance(fault, threading.Event) and not self._closed.is_set():
                if fault.wait(0.02):
                    break
            if fault == "lie" or self._closed.is_set():
                return b""
            with self.lock:
                return getattr(self, call)(volume, request) or b""
        finally:
            with self.lock:
                self._running[volume].remove((call, context))

    def _require(self, holds, rule):
        if not holds:
            self.broken_rules.append(rule)
            raise RuntimeError(rule)

    def CreateVolume(self, name, request):
        (self.folder / name).mkdir(exist_ok=True)
        volume = {"volume_id": name, "volume_context": {"made": "here"}}
        return CSI.encode("CreateVolumeResponse", volume=volume)

    def DeleteVolume(self, volume, request):
        self._require(volume not in self.attached and not self.published[volume], "deleted in use")
        shutil.rmtree(self.folder / volume, ignore_errors=True)

    def ControllerPublishVolume(self, volume, request):
        fits = len(self.attached | {volume}) <= self._most_attached
        self._require(fits or not self._most_attached, "attached past the limit")
        self.attached.add(volume)
        return CSI.encode("ControllerPublishVolumeResponse", publish_context={"device": volume})

    def ControllerUnpublishVolume(self, volume, request):
        self._require(volume not in self.staged, "detached while staged")
        self.attached.discard(volume)

    def NodeStageVolume(self, volume, request):
        told = dict(request.publish_context) == {"device": volume}
        self._require(told and volume in self.attached, "staged before it was attached")
        if not mounts_under(staging := Path(request.staging_target_path)):
            bind(self.folder / volume, staging)
        self.staged[volume] = staging

    def NodeUnstageVolume(self, volume, request):
        self._require(not self.published[volume], "unstaged while published")
        unbind_all(Path(request.staging_target_path))
        self.staged.pop(volume, None)

    def NodePublishVolume(self, volume, request):
        self._require(dict(request.volume_context) == {"made": "here"}, "the context was lost")
        self._require(volume in self.staged or not self._stages, "published before it was staged")
        if not mounts_under(target := Path(request.target_path)):
            target.mkdir(exist_ok=True)
            bind(self.staged.get(volume, self.folder / volume), target)
        self.published[volume].add(target)

    def NodeUnpublishVolume(self, volume, request):
        unbind_all(target := Path(request.target_path))
        self.published[volume].discard(target)
