"""Cards, under a stand-in for NVML's library."""

import getpass
import os

from tests.support.command import run_process
from tests.support.processes import wait_for

FIRST, SECOND = {"uuid": "GPU-a", "bus": 1}, {"uuid": "GPU-b", "bus": 9}
SHOW = 'echo "$CUDA_DEVICE_ORDER [$CUDA_VISIBLE_DEVICES] $MASTER_PORT $PET_MASTER_PORT"'


def shown(station, job):
    return wait_for("its output", lambda: station.log(job).split())


def test_each_job_gets_its_own_card_and_port_and_its_share_of_the_rest(station):
    station.set_gpus(SECOND, FIRST)
    jobs = [station.hold("--gpus", 1, first=SHOW) for _ in range(2)]
    one, other = (shown(station, job) for job in jobs)
    assert (one[:2], other[:2]) == (["PCI_BUS_ID", "[0]"], ["PCI_BUS_ID", "[1]"])
    assert one[2] == one[3] != other[2]
    devices = station.json("devices")["devices"]
    assert [(each["uuid"], each["state"]) for each in devices] == [
        ("GPU-a", "held"),
        ("GPU-b", "held"),
    ]
    both = station.submit("true", "--gpus", 2)
    assert station.row(both)["memoryBytes"] // station.row(jobs[0])["memoryBytes"] == 2
    assert "2 GPUs (16,384, 16,384 MiB)" in station.berth("run", "--gpus", 3, "true").stderr


def test_a_job_without_gpus_sees_none_and_keeps_what_its_caller_set(station):
    station.set_gpus(FIRST)
    set_by_caller = {"CUDA_VISIBLE_DEVICES": "0", "MASTER_PORT": "1234", "OMP_NUM_THREADS": "7"}
    job = station.submit(f"{SHOW} $OMP_NUM_THREADS", **set_by_caller)
    assert shown(station, job) == ["PCI_BUS_ID", "[]", "1234", "1234", "7"]


def test_an_outside_process_keeps_whole_card_jobs_off_but_not_shares(station):
    station.set_gpus(FIRST | {"compute": [[os.getpid(), 1000]]})
    whole = station.submit("true", "--gpus", 1, "--cpus", 1)
    assert station.wait(station.submit("true", "--gpu-memory", "15000M", "--cpus", 1)) == 0
    assert station.row(whole)["state"] == "waiting"
    (device,) = station.json("devices")["devices"]
    assert (device["state"], device["freeMiB"]) == ("busy", 15384)
    assert device["holders"][0].startswith(f"{getpass.getuser()}: ")
    assert f"pid {os.getpid()}" in station.berth("explain", whole).stdout
    station.set_gpus(FIRST)
    assert station.wait(whole) == 0


def test_shares_fill_one_card_and_an_excess_is_reported(station):
    station.set_gpus(FIRST, SECOND)
    jobs = [station.hold("--gpu-memory", "4G", first="echo $$ > user") for _ in range(2)]
    assert [station.row(job)["gpuIndices"] for job in jobs] == [[0], [0]]
    station.set_gpus(FIRST | {"compute": [[int(station.words("user")[0]), 5000]]}, SECOND)
    assert "bookkeeping only" in station.berth("devices").stdout
    excess = "it used 5,000 MiB of GPU 0; its share is 4,096 MiB"
    assert [station.row(job)["message"] for job in jobs] == ["", excess]
    station.release(jobs[1])
    assert excess in station.berth("wait", jobs[1]).stderr


def test_a_cordon_follows_its_card_and_a_mig_card_without_instances_is_not_used(station):
    station.set_gpus(FIRST, SECOND)
    station.berth("cordon", 0)
    station.set_gpus(FIRST | {"bus": 20}, SECOND | {"mig": []})
    job = station.submit(SHOW, "--gpus", 1)
    assert station.codes(job) == ["CardCordoned"]
    station.berth("cordon", "--lift", "GPU-a")
    assert shown(station, job)[1] == "[GPU-a]"


def test_a_job_gets_linked_cards_and_topology_shows_them(station):
    bridges = {1: 3, 3: 1}
    cards = [{"uuid": f"GPU-{bus}", "bus": bus} for bus in (1, 2, 3)]
    station.set_gpus(*(it | {"nvlinks": [bridges.get(it["bus"], 9)] * 4} for it in cards))
    assert shown(station, station.submit(SHOW, "--gpus", 1))[1] == "[1]"
    assert shown(station, station.submit(SHOW, "--gpus", 2))[1] == "[0,2]"
    assert "  GPU0  X     PHB   NV4 " in run_process("topology", env=station.env).stdout
