"""`berth run` beside Debian's task-spooler, which keeps its queue in memory and pins nothing.

.venv/bin/python -m benchmarks.run [latency] [array] [floor] [backlog] [idle] [kills]
"""

import os
import resource
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from multiprocessing import get_context

import psutil

from berth.engine.api import Engine, NodeSeen, Placed, PodGone, PodSeen, QueuesSeen
from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import (
    Command,
    Identity,
    JobHeader,
    JobRef,
    JobSpec,
    NewJob,
    Program,
    ResourceRequest,
    new_token,
)
from berth.host.scheduling.workstation import SCHEDULER, Workstation
from berth.machine import cgroups
from berth.machine.processes import adopt_orphans
from tests.support.workstation import CPUS, Station, survive_kills

TASKS, BACKLOG, KILLS, IDLE_SECONDS = 1000, 100_000, 100, 20


def seconds(*command, env):
    started = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    return time.perf_counter() - started


def cpu_seconds(*roots):
    """Of this process's ended children, and of these processes with all that descend from them."""
    total = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for root in roots:
        for each in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:4])
    return total


def timer(station):
    """It starts Berth as an installed `berth` does."""
    (script := station.folder / "berth").write_text("from berth.__main__ import main\nmain()\n")
    env = os.environ | station.env
    return lambda *arguments: seconds(sys.executable, script, *arguments, env=env)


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
    berth("run", "true")
    with spooler(station) as shell:
        cases = {
            "a bare start of Python": lambda: seconds(sys.executable, "-c", "", env=os.environ),
            "run -- true": lambda: berth("run", "--", "true"),
            "run with flags": lambda: berth("run", "-c", "1", "-m", "1G", "-t", "1h", "true"),
            "task-spooler": lambda: shell("exec tsp -nf true"),
        }
        times = {name: [] for name in cases}
        for name, case in [*cases.items()] * 41:
            before = cpu_seconds()
            times[name].append((case(), cpu_seconds() - before))
    bare = statistics.median(wall for wall, _ in times["a bare start of Python"])
    for name, pairs in times.items():
        wall, cpu = map(statistics.median, zip(*pairs, strict=True))
        starts = f"{wall / bare:.1f} bare starts (target 4)"
        print(f"{name}: {1000 * wall:.1f} ms, {starts}; the client's CPU {1000 * cpu:.1f} ms")


def array(station):
    """Task-spooler's jobs outlive their shell, so this process adopts them to count their CPU."""
    berth = timer(station)
    berth("run", "true")
    daemon = psutil.Process(station.daemon_pid())
    adopt_orphans()
    for job in range(2, 5):
        time.sleep(1.5)  # Until the idle supervisors have gone.
        before = cpu_seconds(daemon)
        ours = berth("run", "--array", f"1-{TASKS}", "true") + berth("wait", str(job))
        our_cpu = cpu_seconds(daemon) - before
        assert station.json("queue", job)["counts"]["succeeded"] == TASKS
        with spooler(station) as shell:
            before = cpu_seconds()
            theirs = shell(f"for _ in $(seq {TASKS}); do tsp true; done; tsp -w")
        time.sleep(0.2)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        print(
            f"{TASKS:,} trivial jobs on {CPUS} CPUs: {TASKS / ours:.0f} a second,"
            f" {1000 * our_cpu / TASKS:.2f} ms of CPU each; task-spooler {TASKS / theirs:.0f},"
            f" {1000 * (cpu_seconds() - before) / TASKS:.2f} ms"
        )


def floor(station):
    """Only what Berth promises for each job: a synced commit, cgroups of its own, and a process.

    Then the same with the engine's pass. Each CPU has a loop and an engine of its own, so unlike
    in a daemon, no job waits for another's commit or decision.
    """
    parents = cgroups.find_parents(is_managed=False)
    machine, owner = Workstation.discover(), Identity(os.getuid(), os.getgid(), (), "user")
    job = JobHeader(1, 0, owner, JobSpec("true", machine.with_defaults(ResourceRequest())), None)

    def work(cpu, decides):
        db = sqlite3.connect(station.folder / f"{new_token()}.db", isolation_level=None)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n)")
        engine = Engine(schedulers={SCHEDULER})
        for event in (QueuesSeen(machine.default_queues()), NodeSeen(machine.node())):
            engine.handle(event, 0)
        for number in range(TASKS // CPUS):
            if decides:
                engine.handle(PodSeen(pod := machine.pod(job, JobRef(1, number), False)), number)
                assert any(isinstance(each, Placed) for each in engine.decide(number))
                engine.handle(PodGone(pod.uid, True), number + 0.5)
            db.execute("INSERT INTO t VALUES (?)", (number,))
            group = cgroups.Group(parents.leaves(f"berth-{new_token()}", with_devices=False))
            group.create(str(cpu), 1 << 30)
            with group.visited():
                child = subprocess.Popen(["true"])
            child.wait()
            group.remove()

    for decides in (False, True) * 3:
        workers = [
            get_context("fork").Process(target=work, args=(n, decides))
            for n in os.sched_getaffinity(0)
        ]
        started, before = time.perf_counter(), cpu_seconds()
        for step in ("start", "join"):
            for worker in workers:
                getattr(worker, step)()
        assert not any(worker.exitcode for worker in workers)
        rate, cpu = TASKS / (time.perf_counter() - started), cpu_seconds() - before
        with spooler(station) as shell:
            theirs = shell(f"for _ in $(seq {TASKS}); do tsp true; done; tsp -w")
        print(
            f"A bare loop, with{'' if decides else 'out'} the engine: {rate:.0f} a second,"
            f" {1000 * cpu / TASKS:.2f} ms of CPU each; task-spooler {TASKS / theirs:.0f}"
        )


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
    parts = {part.__name__: part for part in (latency, array, floor, backlog, idle, kills)}
    for name in sys.argv[1:] or parts:
        # As installed: without the stand-in for NVML, and compiled once.
        with Station(LD_LIBRARY_PATH="", PYTHONDONTWRITEBYTECODE="") as fresh:
            parts[name](fresh)
