"""Links, read through NVIDIA's real bindings from a stand-in for the library beneath them."""

import ctypes

import pynvml
import pytest

from berth.machine import pci
from berth.machine.nvml import Nvml
from berth.model.links import link_name

SWITCH, HIDDEN = (0, 0xC0, 0), (0xFFFFFFFF, 0xFF, 0xFF)
BUSES = 0x30, 0x10, 0x20
"""NVML's order is not that of the addresses."""
LINK_CALLS = [
    "nvmlDeviceGetTopologyCommonAncestor",
    "nvmlDeviceGetNvLinkState",
    "nvmlDeviceGetNvLinkRemoteDeviceType",
    "nvmlDeviceGetNvLinkRemotePciInfo_v2",
]


class Library:
    """A handle is its card's bus. `nvlinks` has each link's remote, or None if it is down."""

    def __init__(self):
        self.nvlinks, self.levels, self.refused, self.calls = {}, {}, {}, []

    def function(self, name):
        if self.refused.get(name) == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
            raise pynvml.NVMLError(self.refused[name])

        def call(*arguments):
            self.calls.append(name)
            plain = [getattr(each, "_obj", each) for each in arguments]
            return (
                self.refused.get(name)
                or self._answer(name.removeprefix("nvmlDeviceGet"), *plain)
                or 0
            )

        return call

    def _answer(self, name, *arguments):
        match name.partition("_")[0], *arguments:
            case "Count", count:
                count.value = len(BUSES)
            case "HandleByIndex", index, handle:
                ctypes.c_void_p.from_buffer(handle).value = BUSES[index.value]
            case "PciInfo", card, info:
                info.bus = bus_of(card)
            case "UUID", card, text, _:
                text.value = b"GPU-%x" % bus_of(card)
            case "TopologyCommonAncestor", one, other, level:
                level.value = self.levels.get(bus_of(one) + bus_of(other), 50)
            case call, card, link, result if call.startswith("NvLink"):
                remotes = self.nvlinks.get(bus_of(card), [])
                if link >= len(remotes):
                    return pynvml.NVML_ERROR_INVALID_ARGUMENT
                if call == "NvLinkState":
                    result.value = remotes[link] is not None
                elif call == "NvLinkRemoteDeviceType":
                    result.value = 2 if remotes[link] in (SWITCH, HIDDEN) else 0
                else:
                    result.domain, result.bus, result.device = remotes[link]
        return None


def bus_of(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value


@pytest.fixture
def library(monkeypatch):
    found = Library()
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", found.function)
    return found


def pairs(sysfs):
    _, gpus, links = Nvml(sysfs).read()
    assert [gpu.uuid for gpu in gpus] == ["GPU-10", "GPU-20", "GPU-30"]
    return links.pair_scores(0b111)


def to(bus, count):
    return [(0, bus, 0)] * count


def device(sysfs, path, numa=0):
    """`path` is a host bridge's bus, and that of each PCI device on the way down."""
    root, *buses = path.split()
    folder = sysfs.joinpath("devices", f"pci0000:{root}", *(f"0000:{it}:00.0" for it in buses))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "numa_node").write_text(f"{numa}\n")
    linked(sysfs / "bus/pci/devices" / folder.name, folder)
    return folder


def linked(link, target):
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)


def nic(sysfs, parent, kind, name, **files):
    for file, text in files.items():
        path = parent / kind / name / ("ports/1" if kind == "infiniband" else "") / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    linked(sysfs / "class" / kind / name, parent / kind / name)


@pytest.mark.parametrize(
    ("level", "score"), [(0, 60), (10, 50), (20, 40), (30, 30), (40, 20), (50, 10), (77, 0)]
)
def test_each_common_ancestor_has_hamis_score(library, tmp_path, level, score):
    library.levels[0x10 + 0x30] = level
    assert pairs(tmp_path) == [10, score, 10]


def test_direct_nvlinks_count_where_both_ends_are_up(library, tmp_path):
    library.nvlinks = {0x10: [None, *to(0x30, 4), *to(0x20, 1)], 0x30: [*to(0x10, 3), None]}
    assert pairs(tmp_path) == [10, 310, 10]


@pytest.mark.parametrize(
    ("remote", "refused"), [(SWITCH, ""), (HIDDEN, LINK_CALLS[2]), (HIDDEN, LINK_CALLS[3])]
)
def test_behind_a_switch_a_pair_has_the_fewer_links_of_the_two(library, tmp_path, remote, refused):
    library.nvlinks = {0x10: [remote] * 18, 0x20: [remote] * 18, 0x30: [None, *[remote] * 17]}
    library.refused[refused] = pynvml.NVML_ERROR_NOT_SUPPORTED
    assert pairs(tmp_path) == [1810, 1710, 1710]


@pytest.mark.parametrize(
    "error", ["NOT_SUPPORTED", "NO_PERMISSION", "FUNCTION_NOT_FOUND", "GPU_IS_LOST", "UNKNOWN"]
)
@pytest.mark.parametrize(("call", "left"), list(zip(LINK_CALLS, (200, 10, 210, 10), strict=True)))
def test_a_refused_call_hides_no_card(library, tmp_path, call, left, error):
    library.nvlinks = {0x10: to(0x20, 2), 0x20: to(0x10, 2)}
    library.refused[call] = getattr(pynvml, f"NVML_ERROR_{error}")
    assert pairs(tmp_path)[0] == left


def test_sysfs_gives_the_paths_that_nvml_does_not(library, tmp_path):
    library.refused[LINK_CALLS[0]] = pynvml.NVML_ERROR_NOT_SUPPORTED
    for path, numa in (("00 01 02 03 10", 0), ("00 01 02 04 20", 0), ("80 81 30", 1)):
        device(tmp_path, path, numa)
    assert pairs(tmp_path) == [50, 10, 10]


def test_links_are_read_again_after_a_minute(library, tmp_path, monkeypatch):
    nvml, seen = Nvml(tmp_path), []
    for now in (0, 2, 60):
        monkeypatch.setattr("berth.machine.nvml.time.monotonic", lambda now=now: now)
        seen.append(nvml.read().links.scores[0][1])
        library.nvlinks = {0x10: to(0x20, 1), 0x20: to(0x10, 1)}
    assert seen == [10, 10, 110]


@pytest.mark.parametrize(
    ("path", "numa", "name"),
    [
        ("00 01 02 04 11", 0, "PIX"),
        ("00 01 02 04 05 06 11", 0, "PXB"),
        ("00 07 11", 0, "PHB"),
        ("40 41 11", 0, "NODE"),
        ("80 81 11", 1, "SYS"),
    ],
)
def test_the_path_from_a_card_to_the_nic(library, tmp_path, path, numa, name):
    device(tmp_path, "00 01 02 03 10")
    nic(tmp_path, device(tmp_path, path, numa), "net", "eth0", operstate="up", speed=1000)
    [scores] = Nvml(tmp_path).read().links.nics.values()
    assert list(map(link_name, scores)) == [name, "?", "?"]


def test_the_best_nics_are_the_fastest_rdma_ones_that_are_up_or_else_the_fastest(tmp_path):
    assert pci.best_nics(tmp_path) == {}
    nic(tmp_path, tmp_path / "devices/virtual", "net", "veth", operstate="up", speed=900000)
    nic(tmp_path, device(tmp_path, "00 01") / "virtio2", "net", "slow", operstate="up", speed=-1)
    assert list(pci.best_nics(tmp_path)) == ["slow"]
    nic(tmp_path, device(tmp_path, "00 02"), "net", "fast", operstate="up", speed=25000)
    nic(tmp_path, device(tmp_path, "00 03"), "net", "down", operstate="down", speed=100000)
    assert list(pci.best_nics(tmp_path)) == ["fast"]
    ports = [("4: ACTIVE", 400), ("4: ACTIVE", 2.5), ("1: DOWN", 800), ("4: ACTIVE", 400)]
    for n, (state, rate) in enumerate(ports):
        parent = device(tmp_path, f"00 1{n}")
        nic(tmp_path, parent, "infiniband", f"mlx5_{n}", state=state, rate=f"{rate} Gb/sec (4X)")
    assert sorted(pci.best_nics(tmp_path)) == ["mlx5_0", "mlx5_3"]
