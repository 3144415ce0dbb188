"""One daemon for two real users. The kernel sees each client's connection as that user's."""

import os
import pwd
import stat
import subprocess
from contextlib import contextmanager

import pytest

from berth.cli import COMMANDS, main
from berth.host.client.connection import Client
from berth.host.daemon.install import UNIT_PATH
from berth.host.ipc import protocol
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import Command, GangSpec, HostError, JobRef, JobSpec, NewJob, Program
from berth.host.storage.location import SHARED_HOME
from berth.machine.processes import acting_as
from tests.support.fake_nvml import EXCLUSIVE, mps_control
from tests.support.processes import wait_for
from tests.support.workstation import CPUS, Station

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0, reason="kernel feature: changing user needs root"
)

ALICE, BOB, LAB = pwd.getpwnam("nobody").pw_uid, 54321, 54399


@contextmanager
def user(uid):
    with acting_as(uid, uid, [LAB]):
        yield


@pytest.fixture(scope="module")
def shared():
    with Station(home=SHARED_HOME.lstrip("/")) as station:
        assert station.berth("daemon", "install", "--root", station.folder).exit_code == 0
        station.env |= {"BERTH_SHARED_HOME": station.env["BERTH_HOME"], "BERTH_HOME": ""}
        assert "systemctl start berth" in station.berth("run", "true").stderr
        station.spawn("daemon", "serve", stderr=subprocess.DEVNULL)
        wait_for("the daemon", station.daemon_pid)
        # Other users may be unable to read this Python, so all that they need is loaded first.
        for name in COMMANDS:
            main.get_command(None, name)
        station.wait(station.submit("true"))
        yield station


def test_the_unit_keeps_jobs_alive_and_names_the_shared_folder(shared):
    unit = (shared.folder / UNIT_PATH).read_text().splitlines()
    assert {"KillMode=process", f"Environment=BERTH_HOME={SHARED_HOME}"} <= set(unit)


def test_a_job_runs_as_its_submitter_who_owns_its_log(shared):
    with user(BOB):
        job = shared.submit("id -u; id -g; id -G; echo again > /dev/stdout", USER="root")
        assert shared.wait(job) == 0
        assert shared.log(job).split() == [*map(str, (BOB, BOB, BOB, LAB)), "again"]
    log = shared.home.logs / f"{BOB}/{job}.log"
    assert (log.stat().st_uid, log.stat().st_mode & 0o777) == (BOB, 0o600)
    with user(ALICE):
        for private in (log, shared.home.database):
            with pytest.raises(PermissionError):
                private.read_bytes()


def test_only_the_owner_and_administrators_see_into_a_job_or_cancel_it(shared):
    with user(ALICE):
        job = shared.hold(first=": s3cret")
        assert "s3cret" in shared.berth("explain", job).stdout
    with user(BOB):
        assert shared.row(job)["user"] == "nobody"
        assert "s3cret" not in str((shared.json("explain", job), shared.json("queue")))
        for command in ("logs", "attach", "cancel", "rerun"):
            assert f"job {job} is nobody's" in shared.berth(command, job).stderr
        for command in (["cordon"], ["daemon", "stop"]):
            assert "only an administrator" in shared.berth(*command).stderr
    assert "s3cret" in shared.berth("explain", job).stdout
    shared.berth("cancel", job)
    assert shared.wait(job) == 143


def test_others_cannot_control_a_job_and_a_filter_takes_only_ones_own(shared):
    with user(ALICE):
        running, waiting = shared.hold("-n", "same"), shared.submit("true", "--hold", "-n", "same")
    with user(BOB):
        for name in ("shell", "requeue", "hold", "release"):
            assert "is nobody's" in shared.berth(name, running).stderr
        assert "is nobody's" in shared.berth("update", waiting, "--time", "1s").stderr
        order = protocol.SendSignal(Selection.of(JobRef(int(running))), 9, True, True)
        with pytest.raises(HostError, match="is nobody's"):
            Client(shared.home).ask(order, protocol.Done)
        assert "is nobody's" in shared.berth("cancel", "--user", "nobody").stderr
        assert "no job of yours" in shared.berth("cancel", "--name", "same").stderr
        assert "only an administrator" in shared.berth("limits", "--gpus", 9).stderr
    assert "no job of yours" in shared.berth("cancel", f"{running}-{waiting}").stderr
    guest = shared.spawn("shell", running, "id", "-u")
    assert guest.communicate(timeout=60)[0] == b"%d\n" % ALICE
    shared.berth("hold", waiting)
    with user(ALICE):
        assert "held by root" in shared.berth("release", waiting).stderr
    assert "2 jobs" in shared.berth("cancel", "--user", "nobody").stderr
    shared.wait(running)


def test_a_batch_jobs_files_and_last_command_have_only_its_owners_rights(shared):
    (closed := shared.folder / "closed").mkdir(0o755)
    shared.wait(shared.berth("sbatch", "--parsable", "--wrap=true").stdout.strip())
    with user(BOB):
        env = {"BERTH_ON_END": "id -u >> called"}
        jobs = [
            shared.berth("sbatch", "--parsable", "-o", path, "--wrap=id -u", **env).stdout.strip()
            for path in ("bobs.out", "closed/bobs.out")
        ]
        assert [shared.wait(job) for job in jobs] == [0, 126]
    wait_for("both calls", lambda: shared.words("called") == [str(BOB)] * 2)
    assert (shared.words("bobs.out"), list(closed.iterdir())) == ([str(BOB)], [])
    assert (shared.folder / "bobs.out").stat().st_uid == BOB


def test_an_administrator_is_shown_only_the_owners_files_as_a_jobs_output(shared):
    (secret := shared.folder / "roots").write_text("s3cret")
    secret.chmod(0o600)
    shared.wait(shared.berth("sbatch", "--parsable", "--wrap=true").stdout.strip())
    with user(BOB):
        own, other = (
            shared.berth("sbatch", "--parsable", "-o", path, "--wrap=echo mine").stdout.strip()
            for path in ("mine.out", secret)
        )
    assert (shared.wait(own), shared.wait(other), shared.log(own)) == (0, 126, "mine\n")
    assert "s3cret" not in shared.log(other)


def test_a_log_that_is_replaced_by_a_link_is_not_followed(shared):
    (target := shared.folder / "roots-own").write_text("kept")
    target.chmod(0o600)
    with user(BOB):
        shared.wait(last := shared.submit("true"))
        (shared.home.logs / f"{BOB}/{int(last) + 1}.log").symlink_to(target)
        assert shared.wait(job := shared.submit("echo overwritten")) == 126
        assert "cannot be opened" in shared.berth("logs", job).stderr
    assert target.read_text() == "kept"


def test_users_take_turns_at_one_gpu_whatever_their_priorities(shared):
    shared.set_gpus({"uuid": "GPU-a", "bus": 1})
    (shared.folder / "turns").touch()
    (shared.folder / "turns").chmod(0o666)
    blocker = shared.hold("--gpus", 1, "--cpus", CPUS)
    jobs = []
    for uid, priority in ((ALICE, 1000), (BOB, 0)):
        with user(uid):
            jobs += [shared.submit("id -u >> turns", "-g", 1, "-p", priority) for _ in range(3)]
    shared.release(blocker)
    assert shared.wait(*jobs) == 0
    turns = list(map(int, shared.words("turns")))
    assert turns in ([ALICE, BOB] * 3, [BOB, ALICE] * 3)


def test_a_job_can_open_only_its_own_cards(shared):
    shared.set_gpus(
        {"uuid": "GPU-a", "bus": 1, "minor": 1}, {"uuid": "GPU-b", "bus": 2, "minor": 0}
    )
    if "enforced" not in shared.json("doctor")["facts"]["devices"]:
        pytest.skip("kernel feature: the device controller")
    for minor in (0, 1, 255):
        os.mknod(path := shared.folder / f"nvidia{minor}", stat.S_IFCHR, os.makedev(195, minor))
        path.chmod(0o666)
    # Only the controller gives EPERM. Without a driver, the others have "no such device".
    look = "echo [$CUDA_VISIBLE_DEVICES] $BERTH_GPU_UUIDS; for n in 0 1 255; do"
    look += ' (: < nvidia$n) 2>&1 | grep -q "not permitted" || echo $n; done'
    with user(BOB):
        jobs = [shared.hold("--gpus", 1, "--cpus", 1, first=look) for _ in range(2)]
        for job in jobs:
            shared.release(job)
        shared.wait(*jobs, none := shared.submit(look))
        assert [shared.log(job).split() for job in (*jobs, none)] == [
            ["[0]", "GPU-a", "1", "255"],
            ["[0]", "GPU-b", "0", "255"],
            ["[]", "255"],
        ]


@pytest.mark.parametrize(
    ("flags", "mode", "asks", "waits", "is_client"),
    [
        ((), 0, ("--gpu-memory", "1G"), True, True),
        ((), 0, ("--gpus", 1), False, False),
        ((), EXCLUSIVE, ("--gpus", 1), True, True),
        (("-multiuser-server",), 0, ("--gpu-memory", "1G"), False, True),
    ],
)
def test_mps_serves_one_user_at_a_time(shared, flags, mode, asks, waits, is_client):
    shared.set_gpus(*({"uuid": f"GPU-{bus}", "bus": bus, "mode": mode} for bus in (1, 2)))
    with user(ALICE):
        first = shared.hold("--gpu-memory", "1G", "--cpus", 1, "--memory", "64M")
    with mps_control(pipes := shared.folder / "mps", *flags):
        with user(BOB):
            second = shared.submit("echo $CUDA_MPS_PIPE_DIRECTORY", *asks, "--cpus", 1)
        if waits:
            assert shared.codes(second) == ["MpsBusy"]
            shared.release(first)
        assert shared.wait(second) == 0
        assert (shared.log(second).strip() == str(pipes)) == is_client
        shared.release(first)
        shared.wait(first)


def test_clients_refuse_a_private_daemon(shared):
    private = shared.folder / "private"
    assert "unset BERTH_HOME" in shared.berth("run", "true", BERTH_HOME=str(private)).stderr
    assert not private.exists()


def test_a_private_daemon_warns_of_another(shared, station):
    assert f"pid {shared.daemon_pid()}" in station.berth("run", "-d", "true").stderr


def test_gangs_of_two_users_are_apart_whatever_they_are_called(shared):
    program = Program(((Command((b"/bin/sleep", b"99"), b"/"),),), {})
    request = protocol.Submit("alike", (NewJob(JobSpec("m", gang=GangSpec("ring", 1)), program),))
    jobs = {}
    for uid in (ALICE, BOB):
        with user(uid):
            (jobs[uid],) = Client(shared.home).ask(request, protocol.Accepted).jobs
    with user(BOB):
        shared.berth("cancel", jobs[BOB])
    assert shared.row(jobs[ALICE])["state"] in ("waiting", "running")
    shared.berth("cancel", jobs[ALICE])
    shared.wait(*jobs.values())


@pytest.mark.parametrize("command", [("queue",), ("daemon", "serve")])
def test_root_starts_no_daemon_in_a_users_folder(fresh, command):
    fresh.home.path.mkdir()
    os.chown(fresh.home.path, BOB, BOB)
    said = fresh.spawn(*command).communicate(timeout=30)[1].decode()
    assert f"belongs to another user, {BOB}" in said
    assert not list(fresh.home.path.iterdir())
