"""Cards, under a stand-in for NVML's library."""

import getpass
import os

import psutil
import pytest

from tests.support.command import run_process
from tests.support.fake_nvml import EXCLUSIVE, mps_control, process_named
from tests.support.processes import wait_for
from tests.support.workstation import Station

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


def free(station):
    return [(each["state"], each["freeMiB"]) for each in station.json("devices")["devices"]]


def pid_of(station, job):
    return int(station.words(f"pid-{job}")[0])


def hold(station, *flags):
    return station.hold(*flags, "--cpus", 1, first=f"{SHOW}; echo $$ > pid-$BERTH_JOB_ID")


def test_a_remote_desktop_keeps_no_job_off_but_a_simulator_does(station):
    def both(size):
        return FIRST | dict.fromkeys(("compute", "graphics"), ((os.getpid(), size),))

    station.set_gpus(both(6000))
    job = station.submit("true", "--gpus", 1)
    assert (free(station), station.row(job)["state"]) == ([("busy", 10384)], "waiting")
    station.set_gpus(both(400) | {"mode": EXCLUSIVE})
    assert (free(station), station.row(job)["state"]) == ([("busy", 15984)], "waiting")
    station.set_gpus(both(400))
    free(station)
    assert (station.wait(job), free(station)) == (0, [("free", 15984)])


def test_a_share_needs_memory_that_is_really_free(station):
    card = FIRST | {"reserved": 384, "graphics": [(os.getpid(), 3000)], "unlisted": 1000}
    station.set_gpus(card)
    assert free(station) == [("free", 12000)]
    assert "has 16,000 MiB for jobs" in station.berth("run", "--gpu-memory", "16G", "true").stderr
    first = hold(station, "--gpu-memory", "4000M")
    station.set_gpus(card | {"compute": [(pid_of(station, first), 3500)]})
    assert free(station) == [("shared", 8000)]
    station.set_gpus(card | {"compute": [(pid_of(station, first), 5000)]})
    second = station.submit("true", "--gpu-memory", "8000M", "--cpus", 1)
    assert "at most 7,000 MiB is free" in station.why(second)
    station.set_gpus(card)
    assert (free(station)[0][0], station.wait(second)) == ("shared", 0)


def test_a_card_that_unlisted_processes_fill_is_busy(station):
    station.set_gpus(FIRST | {"unlisted": 9000}, SECOND)
    assert free(station) == [("busy", 7384), ("free", 16384)]
    assert shown(station, station.submit(SHOW, "--gpus", 1))[1] == "[1]"


def test_an_exclusive_card_takes_one_share_unless_mps_runs(station):
    station.set_gpus(FIRST | {"mode": EXCLUSIVE})
    hold(station, "--gpu-memory", "1G")
    second = station.submit("true", "--gpu-memory", "1G", "--cpus", 1)
    assert "exclusive-process mode" in station.why(second)
    with mps_control(station.folder / "mps"):
        assert "enforced by MPS" in station.berth("devices").stdout
        assert station.wait(second) == 0


def test_mps_gets_limits_by_uuid_and_its_server_is_in_nobodys_way(station):
    show = "echo $CUDA_VISIBLE_DEVICES $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
    with (
        mps_control(station.folder / "mps"),
        process_named(station.folder, "nvidia-cuda-mps-server") as server,
    ):
        station.set_gpus(*(card | {"compute": [(server, 30)]} for card in (FIRST, SECOND)))
        assert free(station) == [("free", 16354)] * 2
        job = station.submit(show, "--gpus", 2, "--gpu-memory", "1G")
        assert shown(station, job) == ["GPU-a,GPU-b", "GPU-a=1024M,GPU-b=1024M"]


def test_cards_after_a_lost_one_are_named_by_uuid(station):
    station.set_gpus(FIRST | {"refuse": {"all": "GPU_IS_LOST"}}, SECOND)
    assert free(station)[0][0] == "unusable: it does not answer (GPU is lost)"
    assert shown(station, station.submit(SHOW, "--gpus", 1))[1] == "[GPU-b]"


def test_mig_instances_go_one_to_a_job(station):
    instances = [{"uuid": f"MIG-{gi}", "gi": gi, "memory": 5000 * gi} for gi in (1, 2)]
    station.set_gpus(FIRST | {"mig": instances})
    assert "other than MIG instances" in station.berth("run", "--gpus", 2, "true").stderr
    jobs = hold(station, "--gpu-memory", "8G"), hold(station, "--gpus", 1)
    assert [shown(station, job)[1] for job in jobs] == ["[MIG-2]", "[MIG-1]"]


def test_a_share_of_unified_memory_is_taken_from_the_machines(station):
    station.set_gpus(FIRST | {"memory": None})
    job = station.submit("true", "--gpu-memory", "1G", "--memory", "100M")
    assert (station.wait(job), station.row(job)["memoryBytes"]) == (0, 1 << 30)
    assert station.wait(station.submit("true", "--gpus", 1)) == 0


def test_nvml_is_shut_down_once_no_job_wants_a_card(station):
    def is_open():
        files = psutil.Process(station.daemon_pid()).open_files()
        return any(each.path == station.env["FAKE_GPUS"] for each in files)

    station.set_gpus(FIRST)
    job = hold(station, "--gpus", 1)
    assert is_open()
    station.release(job)
    wait_for("NVML's shutdown", lambda: not is_open())


def test_what_a_job_does_with_its_cards_outlasts_the_daemon_and_an_idle_one_is_named():
    with Station(BERTH_IDLE_AFTER="0.3s") as station:
        station.set_gpus(FIRST, SECOND)
        job = hold(station, "--gpus", 2)
        client = station.spawn("attach", job)
        assert b"runs on" in client.stderr.readline()
        for size in (9000, 2000):
            station.set_gpus(FIRST | {"compute": [(pid_of(station, job), size, 80)]}, SECOND)
            free(station)
        station.kill_daemon()
        wait_for("the remark", lambda: "(idle for" in station.berth("devices").stdout)
        assert station.row(job)["message"].startswith("GPU 1 has been idle for ")
        station.release(job)
        assert b"GPU 1 has been idle" in client.communicate()[1]
        station.wait(job)
        busy, idle = station.row(job)["used"]["gpus"]
        assert (busy["peakMemoryMiB"], idle["peakMemoryMiB"], idle["utilisation"]) == (9000, 0, 0)
        assert 0.2 < busy["utilisation"] < 0.81
        story = station.berth("explain", job).stdout
        assert "GPU 1:    at most 0 MiB of a whole card; never seen busy" in story


def test_cards_can_be_pretended():
    with Station(BERTH_PRETEND_GPUS="2x24G,8G") as station:
        assert free(station) == [("free", 24576), ("free", 24576), ("free", 8192)]
        assert shown(station, hold(station, "--gpus", 2, "--gpu-memory", "10G"))[1] == "[0,1]"
        assert "pretended" in station.json("doctor")["facts"]["gpus"]


@pytest.mark.parametrize("text", ["4", "0x8G", "2x", "8G,", "65x1G", "x8G", "2x8Q"])
def test_a_bad_list_of_pretended_cards_is_named(fresh, text):
    for command in (["daemon", "serve"], ["topology"]):
        result = fresh.berth(*command, BERTH_PRETEND_GPUS=text)
        assert (result.exit_code, "BERTH_PRETEND_GPUS" in result.stderr) == (2, True)
