"""Stands in for NVML's bindings in a daemon under test. `FAKE_GPUS` names a JSON file of cards.

A card's `nvlinks` has the bus at the far end of each of its NVLinks.
"""

import json
import os
from pathlib import Path
from types import SimpleNamespace

NVML_FEATURE_ENABLED, NVML_NVLINK_MAX_LINKS, NVML_NVLINK_DEVICE_TYPE_SWITCH = 1, 36, 2
NVML_TOPOLOGY_INTERNAL, NVML_TOPOLOGY_SINGLE, NVML_TOPOLOGY_MULTIPLE = 0, 10, 20
NVML_TOPOLOGY_HOSTBRIDGE, NVML_TOPOLOGY_NODE, NVML_TOPOLOGY_SYSTEM = 30, 40, 50


class NVMLError(Exception):
    pass


class NVMLError_NotSupported(NVMLError):
    pass


NVMLError_FunctionNotFound = NVMLError_NoPermission = NVMLError_NotSupported


def _cards():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


def nvmlInit():
    if not _cards():
        raise NVMLError("NVML Shared Library Not Found")


def nvmlSystemGetDriverVersion():
    return "580.0"


def nvmlDeviceGetCount():
    return len(_cards())


def nvmlDeviceGetHandleByIndex(index):
    return _cards()[index]


def nvmlDeviceGetPciInfo(card):
    return SimpleNamespace(domain=0xFFFF, bus=card["bus"], device=0)


def nvmlDeviceGetTopologyCommonAncestor(one, other):
    return NVML_TOPOLOGY_HOSTBRIDGE


def nvmlDeviceGetNvLinkState(card, link):
    if link >= len(card.get("nvlinks", ())):
        raise NVMLError_NotSupported
    return NVML_FEATURE_ENABLED


def nvmlDeviceGetNvLinkRemoteDeviceType(card, link):
    return 0


def nvmlDeviceGetNvLinkRemotePciInfo(card, link):
    return nvmlDeviceGetPciInfo({"bus": card["nvlinks"][link]})


def nvmlDeviceGetMigMode(card):
    if "mig" not in card:
        raise NVMLError_NotSupported
    return [1, 1]


def nvmlDeviceGetUUID(card):
    return card["uuid"]


def nvmlDeviceGetName(card):
    return "Fake 16G"


def nvmlDeviceGetMemoryInfo(card):
    return SimpleNamespace(total=16 << 30)


def nvmlDeviceGetComputeRunningProcesses(card):
    return [SimpleNamespace(pid=p, usedGpuMemory=mib << 20) for p, mib in card.get("compute", ())]
