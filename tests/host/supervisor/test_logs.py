"""A log's limit."""

import os
from types import SimpleNamespace

from berth.host.client.connection import Client
from berth.host.client.session import read_log
from berth.host.jobs.values import Identity, JobRef
from berth.host.storage import logs
from berth.host.storage.logs import LogWriter
from tests.support.workstation import Station

ME = Identity(os.geteuid(), os.getegid(), (), "me")
MARK = b"\nberth: output is dropped here"


def write(path, *chunks):
    writer = LogWriter(path, 30, ME)
    for chunk in chunks:
        writer.write(chunk)
    writer.close()
    with logs.opened(path, ME) as files:
        return b"".join(os.read(file, 1000) for file in files), writer.fault


def test_a_log_is_whole_up_to_its_limit_and_then_keeps_both_ends_across_runs(tmp_path):
    data = bytes(range(65, 120))
    assert write(tmp_path / "log", data[:7], data[7:30]) == (data[:30], "")
    for more in (data[30:41], data[41:]):
        kept, fault = write(tmp_path / "log", more)
    assert kept.startswith(data[:10] + MARK)
    assert kept.endswith(b"\n" + data[40:])
    assert (kept.count(MARK), "passed the limit" in fault) == (1, True)


def test_the_last_of_the_disk_is_left_to_the_database(tmp_path, monkeypatch):
    disk = SimpleNamespace(f_frsize=4096, f_blocks=1 << 30, f_bavail=1000)
    monkeypatch.setattr(os, "fstatvfs", lambda _: disk)
    assert write(tmp_path / "log", b"x") == (b"", "its log is incomplete: the disk is nearly full")


def test_a_follower_reads_through_rotations_and_a_later_reader_gets_both_ends():
    steps = 6
    step = "head -c 299993 /dev/zero; echo step-$n; until [ -e go-$n ]; do sleep 0.02; done"
    with Station(BERTH_LOG_LIMIT="1M") as station:
        job = station.submit(f"for n in $(seq {steps}); do {step}; done")
        seen = b""
        for data in read_log(Client(station.home), JobRef(int(job)), follow=True):
            seen += data
            (station.folder / f"go-{seen.count(b'step-')}").touch()
        assert seen == b"".join(b"\0" * 299993 + b"step-%d\n" % n for n in range(1, steps + 1))
        kept = station.log(job).replace("\0", "").split("\n")
        assert [line[:6] for line in kept] == ["step-1", "", "berth:", "step-5", "step-6", ""]
        assert "passed the limit of 1 MiB" in station.row(job)["message"]
