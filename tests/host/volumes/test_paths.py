"""A working folder that does not answer."""

import os
import time

import pytest

from tests.host.manifests.test_apply import apply, container, gang, pod
from tests.support.processes import wait_for
from tests.support.workstation import CPUS, Station


def hanging_stat(folder):
    """A PATH whose `stat` hangs on `folder`, until that has a file `up`.

    It stands in for the dead server, which would hang other tests' `bwrap`.
    """
    (stat := folder / "stat").write_text(
        f'#!/bin/sh\ncase "$3" in {folder}*) touch {folder}/asked\n'
        f"until [ -e {folder}/up ]; do sleep 0.05; done; esac\n"
    )
    stat.chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_the_job_gives_its_room_back_and_can_be_cancelled(tmp_path):
    whole = container("true", workingDir=str(tmp_path), resources={"requests": {"cpu": CPUS}})
    with Station(PATH=hanging_stat(tmp_path)) as station:
        kept, _, cancelled, _ = apply(station, pod("a", whole), pod("b", whole)).stdout.split()
        assert station.wait(station.submit("true", "--cpus", CPUS)) == 0
        assert station.why(kept) == f"its path {tmp_path} does not answer"
        station.berth("cancel", cancelled)
        assert station.wait(cancelled) == 143
        (tmp_path / "up").touch()
        assert station.wait(kept) == 0


@pytest.mark.skipif(CPUS < 2, reason="a gang of two needs two CPUs")
def test_a_gang_whose_folder_stops_answering_while_it_waits_can_be_cancelled(tmp_path):
    group, ring = gang(2, "true")
    ring["spec"]["template"]["spec"]["containers"][0]["workingDir"] = str(tmp_path)
    (tmp_path / "up").touch()
    with Station(PATH=hanging_stat(tmp_path)) as station:
        blocker = station.hold_machine()
        number = apply(station, group, ring).stdout.split()[0]
        wait_for("the first probe", (tmp_path / "asked").exists)
        time.sleep(1.5)  # An answer is used again for a second.
        for name in ("up", "asked"):
            (tmp_path / name).unlink()
        station.release(blocker)
        wait_for("another probe", (tmp_path / "asked").exists)
        station.berth("cancel", number)
        assert station.wait(number) == 143
