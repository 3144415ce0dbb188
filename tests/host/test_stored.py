"""What each release stored and sent still opens. Never edit a sample: add a migration instead."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, framed
from berth.host.jobs.mounts import Claim, File, Files, HostPath, Mount, Scratch
from berth.host.jobs.settings import Caps, Settings
from berth.host.jobs.values import (
    Batch,
    Command,
    Dependency,
    FailureRule,
    GangSpec,
    GpuUse,
    Grant,
    GrantedGpu,
    HostError,
    Identity,
    JobHeader,
    JobPolicy,
    JobRef,
    JobSpec,
    Outcome,
    Program,
    Requeue,
    ResourceRequest,
    SuccessRule,
    Used,
    WarningSignal,
)
from berth.host.storage.database import Database
from berth.host.storage.migrations import MIGRATIONS
from berth.host.storage.store import JobStore, TaskRecord
from berth.host.supervisor.messages import Input, Remark, Resize, RunRecord, Serve, Signal, Stop
from berth.host.volumes.store import StorageClass, VolumeRecord, VolumeStore
from berth.machine.sockets import connect

SAMPLES = Path(__file__).with_name("stored")
LATE = 4e9
"""When the sample's tasks ended, so that they are never pruned."""

ADA = Identity(1000, 100, (100, 27), "ada", ("users", "sudo"))
CLAIM = Claim("data", 1 << 30, "fast", True, True)
MOUNTS = (
    Mount(HostPath(b"/srv/\xff", True, True), b"/a", True, "sub"),
    Mount(Scratch("tmp", True, 1 << 20), b"/b", False, ""),
    Mount(Files("secret", (File("key", b"\0\1", 0o400),)), b"/c", False, ""),
    Mount(CLAIM, b"/d", False, ""),
    Mount(HostPath(b"/srv", False, False), b"/e", False, ""),
    Mount(Scratch("disk", False, 0), b"/f", False, ""),
    Mount(Claim("kept", 0, "", False, False), b"/g", False, ""),
)
# Every default is spelled out, since what is left out of a record depends on it.
PLAIN = JobSpec(
    "plain", ResourceRequest(1, 64 << 20, 0, 0, 0, 0, "", False), 0, (), None, False, None
)
ECHO = Program(
    ((Command((b"/bin/echo", b"kept"), b"/", {}, (), None, ()),),), {}, 0o22, False, b"", {}, None
)
FULL = JobSpec(
    "naïve",
    ResourceRequest(1, 64 << 20, 1, 4096, 3600.0, -3, "root.lab", True),
    2,
    (Dependency(1, None, "success"),),
    GangSpec("ring", 2),
    True,
    JobPolicy(None, 6, None, (), (), False, 0, 10.0),
)
TRAIN = Program(
    ((Command((b"init",), b"/"),), (Command((b"a", b"\xff"), b"/w", {b"K": b"v"}, MOUNTS),)),
    {b"PATH": b"/bin"},
    0o77,
    True,
    b"JOB_COMPLETION_INDEX",
    {7: 1024},
)
JOBS = [
    (JobHeader(1, 1.0, ADA, PLAIN), ECHO),
    (JobHeader(2, 2.0, ADA, FULL), TRAIN),
    (JobHeader(3, 3.0, ADA, PLAIN), ECHO),
    (JobHeader(4, 4.0, ADA, PLAIN), ECHO),
]


def grant(token):
    card = GrantedGpu("GPU-a", 0, 4096)
    return Grant(token, "an earlier boot", "0", "0", 64 << 20, (card,), True, 20001, ("/no/such",))


TASKS = [
    TaskRecord(JobRef(1), "succeeded", grant("a0"), 5.0, LATE, 0, "", None),
    TaskRecord(JobRef(2, 0), "failed", grant("a1"), 5.0, LATE, 3, "", None),
    TaskRecord(JobRef(2, 1), "cancelled", None, None, LATE, 143, "cancelled by ada", None),
    TaskRecord(JobRef(2, 2), "timed-out", grant("a2"), 5.0, LATE, 124, "time", None),
    TaskRecord(JobRef(2, 3), "out-of-memory", grant("a3"), 5.0, LATE, 137, "memory", None),
    TaskRecord(JobRef(2, 4), "lost", grant("a4"), 5.0, LATE, 125, "reboot", None),
    TaskRecord(JobRef(2, 5), "waiting", None, None, None, None, "attempt 2 failed", LATE),
    TaskRecord(JobRef(3, 0), "running", grant("a5"), 5.0, None, None, "", None),
    TaskRecord(JobRef(3, 1), "stopping", grant("a6"), 5.0, None, None, "cancelled by ada", None),
    TaskRecord(JobRef(4), "waiting", None, None, None, None, "", None),
]
STORAGE = StorageClass("/no/such/csi.sock", True, {"pool": "nvme"}, "xfs", ["noatime"], 30.0)
VOLUME = VolumeRecord("berth-01", ADA, CLAIM, STORAGE, "h", {"k": "v"}, {"stage"}, {"3.0"}, True)
RUN = RunRecord(4321, LATE, Outcome("failed", 7, "as it was"), 1)

ENDED = protocol.Ended(JobRef(2, 0), Outcome("failed", 3, "n"))
WIRE = [
    (protocol.Shutdown(), {}),
    (protocol.Done("t"), {"text": "t"}),
    (protocol.Failure("t"), {"text": "t"}),
    (protocol.Notice("t"), {"text": "t"}),
    (protocol.Output(1, b"x"), {"stream": 1, "data": b"x"}),
    (protocol.Consumed(), {}),
    (ENDED, {"ref": [2, 0], "outcome": {"state": "failed", "status": 3, "note": "n"}}),
    (Input(b"x"), {"data": b"x"}),
    (Signal(2), {"number": 2}),
    (Resize(24, 80), {"rows": 24, "columns": 80}),
    (Stop("evicted", "n"), {"cause": "evicted", "note": "n"}),
    (Serve(), {}),
    (Remark("t"), {"text": "t"}),
]
TAGS = "Shutdown Done Failure Notice Output Consumed Ended Input Signal Resize Stop Serve Remark"


def restore(folder, version=1):
    shutil.copytree(SAMPLES / f"v{version}", folder, dirs_exist_ok=True)
    with closing(sqlite3.connect(folder / "state.db")) as db:
        db.executescript((folder / "state.sql").read_text())
    return folder / "state.db"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_every_record_of_every_version_opens_whole(tmp_path, version):
    with closing(Database(restore(tmp_path, version))) as database:
        store = JobStore(database)
        assert [(store.header(n), store.program(n)) for n in range(1, 5)] == JOBS
        queue = "root.lab" if version >= 2 else None
        tasks = [task._replace(queue=task.grant and queue) for task in TASKS]
        assert [task for n in range(1, 5) for task in store.tasks(JobRef(n))] == tasks
        assert store.failures(2) == {5: (2, 0)}
        assert store.submitted_as("1000/token") == (1, 2, 3, 4)
        assert store.cordons() == {"GPU-a", "this machine"}
        assert VolumeStore(database).found == [VOLUME]
        assert [store.first_start(n) for n in range(1, 5)] == [5.0, 5.0, 5.0, None]
        assert not any(store.outcome(n) for n in range(1, 5))
    run = replace(RUN, version=2, exit_codes=(0, 7)) if version >= 3 else RUN
    assert RunRecord.read((tmp_path / "runs/a5.record").read_bytes()) == run


def test_what_a_task_used_opens_whole(tmp_path):
    with closing(Database(restore(tmp_path, 5))) as database:
        (task,) = JobStore(database).tasks(JobRef(5))
    assert task.used == Used(1.5, 4096, (GpuUse(1, 900, 0.25, 4.0, 8.0),))


def test_a_rerun_with_a_policy_opens_whole(tmp_path):
    failure_rules = FailureRule("FailJob", (1, 2), True, 0), FailureRule("Ignore", (), False, None)
    policy = JobPolicy(4, 1, 0, failure_rules, (SuccessRule(((0, 0), (2, 3)), 1),), True, 60, 1)
    spec = replace(PLAIN, name="policed", policy=policy)
    program = Program(((Command((b"a",), b"/", indexed_words=(0,)),),), {}, grace=30)
    with closing(Database(restore(tmp_path, 3))) as database:
        store = JobStore(database)
        assert (store.header(5), store.program(5)) == (JobHeader(5, 5.0, ADA, spec, 3), program)
        assert (store.first_start(5), store.failures(5)) == (6.0, {0: (1, 2)})
        assert store.outcome(5) == Outcome("succeeded", 0, "rule 0")


def test_a_held_batch_array_and_the_settings_open_whole(tmp_path):
    resources = replace(PLAIN.resources, cards=("GPU-a",))
    spec = JobSpec("batch", resources, 0, (Dependency(2, 0, "end"),), None, False, None, "root")
    spec = replace(spec, requeue=Requeue(False, True, 2), numbered=(3, 3))
    batch = Batch(b"#!/bin/sh\n", (b"/bin/sh",), b"/i", b"/o-%j", b"/e", True)
    program = replace(ECHO, warning=WarningSignal(10, 90, True), batch=batch, on_end=b"true")
    with closing(Database(restore(tmp_path, 6))) as database:
        store = JobStore(database)
        assert (store.header(6), store.program(6)) == (JobHeader(6, 6.0, ADA, spec), program)
        assert (store.tasks(JobRef(6))[0].restarts, store.task_numbered(7)) == ((2, 1), (6, 3))
        assert store.end_commands_due() == {6}
        assert store.settings() == Settings({"*": Caps(1, 2, 3, 4)}, 60, 120, 5, 6, ("gpu",))


@pytest.mark.parametrize(
    ("retries", "policy"),
    [
        ('{"limit": 2, "per_task": false, "first_delay": 1.5}', JobPolicy(2, first_delay=1.5)),
        ('{"limit": null, "per_task": true, "first_delay": 10.0}', JobPolicy(deadline=3600)),
    ],
)
def test_the_retries_of_version_2_become_a_policy(tmp_path, retries, policy):
    with closing(sqlite3.connect(path := restore(tmp_path, 2))) as db, db:
        change = "UPDATE jobs SET spec = json_set(spec, '$.retries', json(?)) WHERE id = 2"
        db.execute(change, (retries,))
    with closing(Database(path)) as database:
        assert JobStore(database).header(2).spec == replace(FULL, policy=policy)


def test_the_latest_sample_has_todays_tables_and_every_field(tmp_path):
    def columns(path):
        query = "SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, 2"
        with closing(sqlite3.connect(path)) as db:
            return db.execute(query).fetchall()

    Database(tmp_path / "new.db").close()
    assert columns(tmp_path / "new.db") == columns(restore(tmp_path, len(MIGRATIONS)))
    text = (tmp_path / "state.sql").read_text() + (tmp_path / "runs/a5.record").read_text()
    _, shapes = msgspec.json.schema_components(
        [JobSpec, Program, Grant, Used, VolumeRecord, RunRecord, Settings]
    )
    for unstored in ("Sandbox", "Bind"):
        del shapes[unstored]
    fields = {name for shape in shapes.values() for name in shape.get("properties", ())}
    assert fields - set(re.findall(r'"(\w+)":', text)) == {"sandbox"}


def test_a_daemon_takes_up_a_folder_of_version_1_and_any_later_client_can_stop_it(
    fresh, monkeypatch
):
    with closing(sqlite3.connect(restore(fresh.home.path))) as db, db:
        me = fresh.folder.stat()
        owner = "json_set(owner, '$.uid', ?, '$.gid', ?)"
        db.execute(f"UPDATE jobs SET owner = {owner} WHERE id = 4", (me.st_uid, me.st_gid))
    assert (fresh.wait("3.0"), fresh.wait("3.1")) == (7, 143)
    assert fresh.codes("2.5") == ["BackOff"]
    assert fresh.why(4) == "the machine is cordoned"
    fresh.berth("cordon", "--lift")
    assert (fresh.wait(4), fresh.log(4), fresh.submit("true")) == (0, "kept\n", "5")
    monkeypatch.setattr(protocol, "VERSION", protocol.VERSION + 1)
    assert "has stopped" in fresh.berth("daemon", "stop").stdout


@pytest.mark.parametrize(
    ("message", "fields", "tag"), [(*a, b) for a, b in zip(WIRE, TAGS.split(), strict=True)]
)
def test_messages_that_cross_an_upgrade_keep_their_form(message, fields, tag):
    assert msgspec.msgpack.decode(framed(message)[4:]) == {"type": tag, **fields}


def test_a_migration_keeps_the_jobs_and_one_that_fails_changes_nothing(tmp_path):
    path, added = restore(tmp_path), "ALTER TABLE jobs ADD COLUMN extra TEXT"
    with pytest.raises(HostError, match="cannot be used"):
        Database(path, (*MIGRATIONS, "DELETE FROM tasks", "not sql"))
    with closing(Database(path, (*MIGRATIONS, added, ""))) as database:
        assert JobStore(database).tasks(JobRef(3)) == TASKS[7:9]
    with pytest.raises(HostError, match=f"has version {len(MIGRATIONS) + 2}, from a newer Berth"):
        Database(path)


def crash(path, script):
    """Leaves the script's work in the write-ahead log alone, as `kill -9` would."""
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; {script}")
        left = contents(path.parent)
    for file, data in left.items():
        file.write_bytes(data)


@pytest.mark.parametrize(
    ("script", "spoil", "said"),
    [
        ("PRAGMA user_version = 99", bytes, "from a newer Berth"),
        ("PRAGMA user_version = 0", bytes, "has tables, but no version"),
        ("DELETE FROM cordons", lambda data: b"", "only its write-ahead log"),
        ("DELETE FROM cordons", lambda data: data[:4096] + b"\xff" * len(data), "is damaged"),
    ],
)
def test_a_newer_or_damaged_database_keeps_every_byte(tmp_path, script, spoil, said):
    crash(path := restore(tmp_path), script)
    path.write_bytes(spoil(path.read_bytes()))
    before = contents(tmp_path)
    with pytest.raises(HostError, match=said):
        Database(path)
    assert contents(tmp_path) == before


def test_a_crash_while_the_database_was_being_created_is_undone(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "state.db", isolation_level=None)) as db:
        db.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT zeroblob(999999)")
        left = contents(tmp_path)
    for file, data in left.items():
        file.write_bytes(data)
    with closing(Database(path)) as database:
        assert database.is_new


def test_a_damaged_record_is_named(tmp_path):
    crash(path := restore(tmp_path), "UPDATE jobs SET spec = '{' WHERE id = 4")
    with closing(Database(path)) as database, pytest.raises(HostError, match=r"damaged .*Spec"):
        JobStore(database).unfinished()


@pytest.mark.parametrize(("step", "said"), [(1, "run `berth daemon stop`"), (-1, "newer Berth")])
def test_a_client_of_another_version_is_told_what_to_do(station, monkeypatch, step, said):
    station.json("queue")
    with monkeypatch.context() as patch:
        patch.setattr(protocol, "VERSION", protocol.VERSION + step)
        result = station.berth("queue")
    assert (result.exit_code, said in result.stderr) == (2, True)


def test_a_supervisor_skips_what_it_does_not_know(station):
    job = station.submit("while :; do echo tick; sleep 0.05; done")
    with Client(station.home).exchange(protocol.Attach(JobRef(int(job)))) as (_, client):
        assert isinstance(client.receive(), protocol.Output)
        (path,) = station.home.runs.glob("*.socket")
        with connect(path) as connection:
            daemon = Channel(connection, None)
            for channel in (client, daemon):
                channel.send({"type": "FromALaterRelease"})
            daemon.send(Stop("cancelled", "still heard"))
            *_, last = iter(client.receive, None)
    assert last.outcome.note == "still heard"
