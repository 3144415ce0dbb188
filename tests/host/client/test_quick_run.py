"""The quick way to `berth run` sends what the full one would, or leaves the command to that."""

import os
import subprocess
import sys

import msgspec
import pytest

from berth import quick_run
from berth.cli import run
from berth.host.ipc import protocol


@pytest.mark.parametrize(
    "line",
    [
        "true",
        "-- ./a/b.py -d --gpus 1",
        "-q -c 2 --memory=1.5G -g 0 -t 1h30m --name x sh -c true",
        "--detach --gpus 2 --cpus=3 --cpus 4 -m 100 --time 00:00:05 -n y -- -odd",
    ],
)
def test_it_sends_the_same_job(line):
    sent, quiet = quick_run.request_for(line.split())
    given = run.command.make_context("run", line.split()).params
    flags = run.Flags(**{name: given[name] for name in run.Flags._fields})
    assert msgspec.convert(sent, protocol.Submit).new_jobs == (
        run.new_job(None, flags, given["argv"]),
    )
    assert quiet == flags.quiet


@pytest.mark.parametrize(
    "line",
    [
        "",
        "-c",
        "-c 0 a",
        "-g -1 a",
        "-t 5 a",
        "-m 1K a",
        "-qd a",
        "--help",
        "-n é a",
        "job",
        "sh job",
        "bash -l job",
        "wide",
    ],
)
def test_it_leaves_the_rest_alone(line, tmp_path, monkeypatch):
    (tmp_path / "job").write_text("#!/bin/sh\n#SBATCH -c 2\n")
    (tmp_path / "wide").write_text("#!/bin/sh\n#SBATCH -c 2\n", "utf-16")
    monkeypatch.chdir(tmp_path)
    with pytest.raises((quick_run.Unusual, ValueError)):
        quick_run.request_for(line.split())


def test_it_loads_no_large_library(station):
    station.json("queue")
    command = sys.executable, "-X", "importtime", "-m", "berth", "run", "-m", "99", "echo", "hello"
    done = subprocess.run(
        command, env=os.environ | station.env, capture_output=True, text=True, input=""
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.stdout, "msgpack" in loaded) == ("hello\n", True)
    assert not loaded & {"click", "msgspec", "typing", "pathlib"}
