"""Links, read through NVIDIA's real bindings from a stand-in for the library beneath them."""

import pytest

from berth.machine import pci
from berth.model.links import link_name
from tests.support.fake_nvml import HIDDEN_SWITCH as HIDDEN
from tests.support.fake_nvml import SWITCH

BUSES = 0x30, 0x10, 0x20
"""NVML's order is not that of the addresses."""
LINK_CALLS = [
    "nvmlDeviceGetTopologyCommonAncestor",
    "nvmlDeviceGetNvLinkState",
    "nvmlDeviceGetNvLinkRemoteDeviceType",
    "nvmlDeviceGetNvLinkRemotePciInfo_v2",
]


class Library:
    """Three cards. `nvlinks` has each one's remotes, and `levels` what is not the default."""

    def __init__(self, driver):
        self._driver, self.nvlinks, self.levels, self.refused = driver, {}, {}, {}

    def read(self):
        return self._driver.read(*map(self._card, BUSES))

    def pairs(self):
        reading = self.read()
        assert [gpu.uuid for gpu in reading.gpus] == ["GPU-10", "GPU-20", "GPU-30"]
        return reading.links.pair_scores(0b111)

    def _card(self, bus):
        card = {"uuid": f"GPU-{bus:x}", "domain": 0, "bus": bus, "level": 50}
        levels = {f"level:{other}": self.levels.get(bus + other) for other in BUSES}
        return card | levels | {"nvlinks": self.nvlinks.get(bus, ()), "refuse": self.refused}


@pytest.fixture
def library(driver):
    return Library(driver)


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
def test_each_common_ancestor_has_hamis_score(library, level, score):
    library.levels[0x10 + 0x30] = level
    assert library.pairs() == [10, score, 10]


def test_direct_nvlinks_count_where_both_ends_are_up(library):
    library.nvlinks = {0x10: [None, *to(0x30, 4), *to(0x20, 1)], 0x30: [*to(0x10, 3), None]}
    assert library.pairs() == [10, 310, 10]


@pytest.mark.parametrize(
    ("remote", "refused"), [(SWITCH, ""), (HIDDEN, LINK_CALLS[2]), (HIDDEN, LINK_CALLS[3])]
)
def test_behind_a_switch_a_pair_has_the_fewer_links_of_the_two(library, remote, refused):
    library.nvlinks = {0x10: [remote] * 18, 0x20: [remote] * 18, 0x30: [None, *[remote] * 17]}
    library.refused[refused] = "NOT_SUPPORTED"
    assert library.pairs() == [1810, 1710, 1710]


@pytest.mark.parametrize(
    "error", ["NOT_SUPPORTED", "NO_PERMISSION", "FUNCTION_NOT_FOUND", "GPU_IS_LOST", "UNKNOWN"]
)
@pytest.mark.parametrize(("call", "left"), list(zip(LINK_CALLS, (200, 10, 210, 10), strict=True)))
def test_a_refused_call_hides_no_card(library, call, left, error):
    library.nvlinks = {0x10: to(0x20, 2), 0x20: to(0x10, 2)}
    library.refused[call] = error
    assert library.pairs()[0] == left


def test_sysfs_gives_the_paths_that_nvml_does_not(library, tmp_path):
    library.refused[LINK_CALLS[0]] = "NOT_SUPPORTED"
    for path, numa in (("00 01 02 03 10", 0), ("00 01 02 04 20", 0), ("80 81 30", 1)):
        device(tmp_path, path, numa)
    assert library.pairs() == [50, 10, 10]


def test_links_are_read_again_after_a_minute(library, monkeypatch):
    seen = []
    for now in (0, 2, 60):
        monkeypatch.setattr("berth.machine.nvml.time.monotonic", lambda now=now: now)
        seen.append(library.read().links.scores[0][1])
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
    [scores] = library.read().links.nics.values()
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
