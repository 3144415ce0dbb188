"""Cards, read through NVIDIA's real binding from a stand-in for the library beneath it."""

import os
import stat

import psutil
import pytest

from berth.machine import mps, nvidia_devices
from berth.machine.gpus import Process
from berth.machine.nvml_survey import survey
from tests.support.fake_nvml import EXCLUSIVE, PROHIBITED, mps_control, process_named

A, B, C = ({"uuid": f"GPU-{name}", "bus": bus} for bus, name in enumerate("abc", 1))
OPTIONAL = """
    Name PciInfo_v3 MinorNumber MigMode ComputeMode MemoryInfo_v2 UtilizationRates
    ProcessUtilization ComputeRunningProcesses_v3 GraphicsRunningProcesses_v3
    MPSComputeRunningProcesses_v3
"""


def refusing(card, call, error):
    return card | {"refuse": {call if call == "all" else f"nvmlDeviceGet{call}": error}}


def faults(reading):
    return [(gpu.uuid, gpu.fault) for gpu in reading.gpus]


def test_a_process_is_listed_once_with_all_that_it_does(driver):
    lists = {
        "compute": [(10, 900, 40), (11, 300), (12, None)],
        "graphics": [(11, 300), (13, 3000)],
        "mps": [(14, 70)],
    }
    (gpu,) = driver.read(A | lists | {"reserved": 200, "unlisted": 5}).gpus
    assert gpu.processes == (
        Process(10, 900, True, False, False, 0.4),
        Process(11, 300, True, True, False, 0),
        Process(12, None, True, False, False, 0),
        Process(13, 3000, False, True, False, 0),
        Process(14, 70, True, False, True, 0),
    )
    assert [each.pid for each in gpu.processes if each.is_display] == [11, 13]
    assert (gpu.memory, gpu.reserved, gpu.used, gpu.utilisation) == (16384, 200, 4275, 0.4)


@pytest.mark.parametrize("error", ["NOT_SUPPORTED", "NO_PERMISSION", "FUNCTION_NOT_FOUND"])
def test_a_card_is_usable_without_any_one_optional_call(driver, error):
    for call in OPTIONAL.split():
        reading = driver.read(A, refusing(B | {"compute": [(1, 5)]}, call, error), C)
        assert faults(reading) == [("GPU-a", ""), ("GPU-b", ""), ("GPU-c", "")], call


@pytest.mark.parametrize(
    ("card", "uuid", "fault"),
    [
        (refusing(A, "MemoryInfo", "NO_PERMISSION"), "GPU-a", "memory cannot be read (Insuff"),
        (refusing(A, "MemoryInfo", "GPU_IS_LOST"), "unknown-0", "not answer (GPU is lost)"),
        (refusing(A, "all", "NO_PERMISSION"), "unknown-0", "not answer (Insufficient"),
        (A | {"mig": []}, "GPU-a", "MIG mode"),
        (A | {"mode": PROHIBITED}, "GPU-a", "prohibited"),
    ],
)
def test_an_unusable_card_hides_no_other(driver, card, uuid, fault):
    first, *others = faults(reading := driver.read(card, B, C))
    assert (first[0], fault in first[1], others) == (uuid, True, [("GPU-b", ""), ("GPU-c", "")])
    assert reading.files >= {(195, 0), (195, 1), (195, 2)}


def test_a_card_that_is_lost_keeps_its_name_and_place_until_it_returns(driver):
    before = faults(driver.read(C, A, B))
    lost = faults(driver.read(refusing(C, "all", "GPU_IS_LOST"), A, B))
    assert lost == [*before[:2], ("GPU-c", "it does not answer (GPU is lost)")]
    assert faults(driver.read(C, A, B)) == before


@pytest.mark.parametrize("memory", [None, 0])
def test_unified_memory_is_the_machines(driver, memory):
    unified, other = driver.read(A | {"memory": memory, "compute": [(1, 700)]}, B).gpus
    assert (unified.memory, unified.used) == (psutil.virtual_memory().total >> 20, 700)
    assert (unified.fault, unified.is_unified, other.is_unified) == ("", True, False)


def test_an_old_driver_counts_reserved_memory_as_used(driver):
    card = refusing(A | {"reserved": 300, "mode": EXCLUSIVE}, "MemoryInfo_v2", "FUNCTION_NOT_FOUND")
    (gpu,) = driver.read(card).gpus
    assert (gpu.used, gpu.reserved, gpu.is_exclusive) == (300, 0, True)


def test_mig_instances_are_read_though_their_card_refuses(driver):
    instances = [
        {"uuid": "MIG-1", "gi": 1, "memory": 20000, "compute": [(7, 90)], "name": "A MIG 3g.20gb"},
        None,
        *({"uuid": f"MIG-2{ci}", "gi": 2, "ci": ci, "memory": 10000} for ci in (0, 1)),
    ]
    reading = driver.read(A | {"mig": instances}, B)
    assert [(it.uuid, it.position, it.memory, it.used, it.is_instance) for it in reading.gpus] == [
        ("MIG-1", 0, 20000, 90, True),
        ("MIG-20", 1, 5000, 0, True),
        ("MIG-21", 2, 5000, 0, True),
        ("GPU-b", 3, 16384, 0, False),
    ]
    assert [gpu.model for gpu in reading.gpus[:2]] == ["A MIG 3g.20gb", "Fake 16G MIG"]
    assert reading.links.scores[0] == (0, 60, 60, 30)
    lines = survey()
    assert (len(lines), "Insufficient Permissions: MemoryInfo" in lines[0]) == (5, True)


def test_an_instance_has_the_files_of_its_two_capabilities(tmp_path):
    (tmp_path / "devices").write_text("Character devices:\n195 nvidia\n508 nvidia-caps\n")
    (caps := tmp_path / "driver/nvidia-caps").mkdir(parents=True)
    names = "gpu1/gi1", "gpu1/gi1/ci0", "gpu1/gi1/ci1", "gpu1/gi11", "gpu11/gi1"
    (caps / "mig-minors").write_text("".join(f"{it}/access {n}\n" for n, it in enumerate(names, 3)))
    assert nvidia_devices.of_instance(1, 1, 1, tmp_path) == [(508, 3), (508, 5)]


def test_it_starts_again_after_a_shutdown_or_a_missing_driver(driver):
    def is_open():
        return any(each.path == str(driver.file) for each in psutil.Process().open_files())

    assert driver.read().driver == "no NVIDIA driver (Driver Not Loaded)"
    for _ in range(2):
        assert (driver.read(A).driver, is_open()) == ("NVIDIA driver 580.0", True)
        driver.nvml.close()
        assert not is_open()


def test_mps_is_found_by_its_file_if_that_is_true(tmp_path, monkeypatch):
    monkeypatch.setenv(mps.PIPES_VARIABLE, str(tmp_path))
    with mps_control(tmp_path, "--multiuser-server"):
        assert mps.find() == mps.Mps(str(tmp_path), os.getuid(), is_multiuser=True)
    file = tmp_path / "nvidia-cuda-mps-control.pid"
    with process_named(tmp_path, "another") as pid:
        for text in (str(pid), "", "-1", "9" * 30, "words"):
            file.write_text(text)
            assert mps.find() is None
    file.unlink()
    os.mknod(file, stat.S_IFIFO | 0o600)
    assert mps.find() is None
