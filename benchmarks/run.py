"""`berth run` beside Debian's task-spooler, which keeps its queue in memory and pins nothing.

.venv/bin/python -m benchmarks.run [latency] [array] [backlog] [idle] [kills]
"""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import psutil

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import Command, JobSpec, NewJob, Program, new_token
from tests.support.workstation import CPUS, Station, survive_kills

TASKS, BACKLOG, KILLS, IDLE_SECONDS = 1000, 100_000, 100, 20


def seconds(*command, env):
    started = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.perf_counter() - started


def timer(station):
    command = Path(sys.executable).with_name("berth")
    return lambda *arguments: seconds(command, *arguments, env=os.environ | station.env)


@contextmanager
def spooler(station):
    if not shutil.which("tsp"):
        raise SystemExit("The peer is missing: apt-get install task-spooler")
    own = {"TS_SOCKET": str(station.folder / "tsp"), "TMPDIR": str(station.folder)}
    env = os.environ | own | {"TS_SLOTS": str(CPUS)}

    def shell(script):
        return seconds("sh", "-c", f"exec >/dev/null 2>&1; {script}", env=env)

    shell("tsp")
    try:
        yield shell
    finally:
        shell("tsp -K")


def latency(station):
    berth = timer(station)
    with spooler(station) as shell:
        pairs = [(berth("run", "--", "true"), shell("exec tsp -nf true")) for _ in range(21)]
    ours, theirs = (1000 * statistics.median(each) for each in zip(*pairs[1:], strict=True))
    print(f"A warm run of true, median: {ours:.0f} ms (target 150); task-spooler {theirs:.0f} ms")


def array(station):
    berth = timer(station)
    berth("run", "true")
    ours = berth("run", "--array", f"1-{TASKS}", "true") + berth("wait", "2")
    assert station.json("queue", "--ended")["counts"]["succeeded"] == TASKS + 1
    with spooler(station) as shell:
        theirs = shell(f"for _ in $(seq {TASKS}); do tsp true; done; tsp -w")
    rates = f"{TASKS / ours:.0f} a second (target 200); task-spooler {TASKS / theirs:.0f}"
    print(f"{TASKS:,} trivial jobs on {CPUS} CPUs: {rates}")


def backlog(station):
    """Separate jobs, which cost far more than the tasks of one array."""
    berth = timer(station)
    berth("cordon")
    new_job = NewJob(JobSpec("true"), Program(((Command((b"true",), b"/"),),), {}))
    for _ in range(BACKLOG // 1000):
        Client(station.home).ask(protocol.Submit(new_token(), (new_job,) * 1000), protocol.Accepted)
    assert station.json("queue")["counts"]["waiting"] == BACKLOG
    table, json = (min(berth("queue", "-o", form) for _ in range(3)) for form in ("table", "json"))
    berth("daemon", "stop")
    print(
        f"{BACKLOG:,} queued jobs: queue {table:.2f} s, as JSON {json:.2f} s (target 1);"
        f" a restart {berth('queue'):.1f} s. task-spooler holds about 1,000, a process each"
    )


def idle(station):
    timer(station)("run", "true")
    daemon = psutil.Process(station.daemon_pid())
    both = [daemon, *daemon.children()]

    def used():
        return sum(sum(each.cpu_times()[:2]) for each in both)

    before = used()
    time.sleep(IDLE_SECONDS)
    percent = 100 * (used() - before) / IDLE_SECONDS
    resident = sum(each.memory_info().rss for each in both) / 2**20
    print(f"Idle, with its launcher: {percent:.2f}% of a core (0.5), {resident:.0f} MiB (100)")


def kills(station):
    accepted, ran, recorded = survive_kills(station, KILLS)
    lost, repeated = len(set(accepted) - set(ran)), (Counter(ran) - Counter(accepted)).total()
    wrong = sum(recorded.get(task) != int(task[-1]) for task in accepted)
    print(
        f"{KILLS} kills, {len(accepted):,} tasks: {lost} lost, {repeated} repeated, {wrong} wrong"
    )
    if lost or repeated or wrong:
        raise SystemExit(1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, array, backlog, idle, kills)}
    for name in sys.argv[1:] or parts:
        # As installed: without the stand-in for NVML, and compiled once.
        with Station(LD_LIBRARY_PATH="", PYTHONDONTWRITEBYTECODE="") as fresh:
            parts[name](fresh)
