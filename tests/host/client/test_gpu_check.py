"""`berth doctor --gpus`, on stand-ins for NVML and CUDA."""

import json

import pytest

from berth.host.client import gpu_check
from tests.support.fake_nvml import mps_control, uuid

FIRST, SECOND = ({"uuid": uuid(bus), "bus": bus} for bus in (1, 2))


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(gpu_check, "WORK_SECONDS", 0.6)
    monkeypatch.setattr(gpu_check, "_POLL_SECONDS", 0.05)


def check(station):
    result = station.berth("doctor", "--gpus", "-o", "json")
    found = json.loads(result.stdout)["checks"]
    return result.exit_code, {(it["subject"], it["name"]): it for it in found}


def having(result, checks):
    return {key for key, each in checks.items() if each["result"] == result}


def test_sound_cards_pass_every_check(station):
    station.set_gpus(FIRST, SECOND)
    status, checks = check(station)
    jobs = "one card (GPU 0)", "one card (GPU 1)", "all free cards (GPU 0,1)", "a share (GPU 0)"
    expected = {(job, name) for job in jobs for name in ("CUDA", "memory", "utilisation")}
    assert having("ok", checks) == expected | {("no card", "CUDA"), (jobs[-1], "limit")}
    assert (status, {name for _, name in having("skipped", checks)}) == (0, {"files"})


def test_it_finds_wrong_results_and_unusable_cards(station):
    station.set_gpus(FIRST | {"faulty": 1}, SECOND | {"mig": []})
    status, checks = check(station)
    assert (status, checks["GPU 1", "use"]["result"]) == (1, "failed")
    assert checks["one card (GPU 0)", "CUDA"]["message"] == "the kernel's results are wrong"


def test_it_finds_a_card_that_the_variable_does_not_hide_and_leaves_a_busy_one_alone(station):
    station.set_gpus(FIRST, SECOND | {"unhideable": 1, "compute": [(1, 500)]})
    status, checks = check(station)
    assert (status, checks["GPU 1", "use"]["message"]) == (1, "busy")
    assert {("no card", "CUDA"), ("one card (GPU 0)", "CUDA")} <= having("failed", checks)
    assert "context" not in (station.folder / "gpus").read_text()


def test_it_tries_the_limit_of_mps_on_a_mig_instance(station):
    station.set_gpus(FIRST | {"mig": [{"uuid": uuid(9, "MIG"), "gi": 1}]})
    with mps_control(station.folder / "mps"):
        result = station.berth("doctor", "--gpus")
    assert (result.exit_code, "MPS refused more than its share" in result.stdout) == (0, True)


def test_without_cards_it_fails(station):
    status, checks = check(station)
    assert (status, checks["cards", "found"]["message"][:6]) == (1, "none: ")
