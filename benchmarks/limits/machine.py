"""Jobs on one machine. Most cases start a daemon, and give its cost instead of the client's."""

import json
import resource
import select
import shutil
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import wraps

import psutil

from benchmarks.limits.cases import MIB, Case, Try, padded, peak_mebibytes, rows
from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel, framed
from berth.host.jobs.selection import Selection
from berth.host.jobs.values import (
    CallerContext,
    Command,
    HostError,
    JobRef,
    JobSpec,
    NewJob,
    Program,
    ResourceRequest,
)
from berth.host.manifests.reader import read_jobs
from tests.support.manifests import bare_pod, container, workload
from tests.support.workstation import Station

HEADER = 4
STORAGE_CLASS = "c{:08}: {{socket: /csi.sock}}\n"


def apply(path):
    read_jobs([path], CallerContext(b"/", {}, 0, {}), has_queues=False)


def with_daemon(use):
    @wraps(use)
    def read(path):
        with Station() as station:
            station.json("queue")
            daemon = psutil.Process(station.daemon_pid())
            seconds, peak = sum(daemon.cpu_times()[:2]), peak_mebibytes(daemon.pid)
            try:
                said = str(use(station, path))
            except HostError as error:
                said = f"refused: {error}"
            if station.daemon_pid() != daemon.pid:
                return Try("died: the daemon", float("inf"), 0)
            return Try(
                said, sum(daemon.cpu_times()[:2]) - seconds, peak_mebibytes(daemon.pid) - peak
            )

    return read


def command(station, *words):
    result = station.berth(*words)
    if result.exit_code:
        raise HostError(result.output)
    return result.stdout


def reply(connection):
    match Channel(connection, protocol.Reply).receive():
        case protocol.Failure(text):
            raise HostError(text)
        case None:
            raise HostError("the daemon hung up")
        case answer:
            return type(answer).__name__


def number(path):
    return int(path.read_text())


def new_job(size):
    """Its program takes `size` bytes, if that is above 64 KiB."""

    def program(filler):
        return Program(((Command((b"true",), b"/"),),), {b"V": b"x" * filler})

    overhead = len(framed(program(1 << 16))) - HEADER - (1 << 16)
    return NewJob(JobSpec("j", ResourceRequest()), program(max(size - overhead, 0)))


def submission(size):
    """A request of `size` bytes, if that is some mebibytes, in jobs of about one each."""
    whole = [new_job(MIB)] * (size // MIB - 1)

    def request(last):
        return protocol.Submit("token", (*whole, new_job(last)))

    return request(MIB + size + HEADER - len(framed(protocol.enveloped(request(MIB)))))


def submit(station, request):
    command(station, "cordon")  # No kernel would start a command with such variables.
    return f"{len(Client(station.home).ask(request, protocol.Accepted).jobs)} jobs"


@with_daemon
def large_job(station, path):
    return submit(station, protocol.Submit("token", (new_job(number(path)),)))


@with_daemon
def large_request(station, path):
    return submit(station, submission(number(path)))


@with_daemon
def array(station, path):
    command(station, "cordon")
    command(station, "run", "-d", "--array", f"1-{number(path)}", "true")
    return station.json("queue")["counts"]


@with_daemon
def named(station, path):
    return command(
        station, "wait", command(station, "run", "-d", "--name", path.read_text(), "true").strip()
    )


@with_daemon
def mounting(station, path):
    flags = []
    for n in range(number(path)):
        (station.folder / str(n)).mkdir()
        flags += "-v", f"{station.folder}/{n}:/berth-mounts/{n}"
    job = command(
        station, "run", "-d", *flags, "--", "sh", "-c", "ls /berth-mounts | wc -l"
    ).strip()
    command(station, "wait", job)
    return f"{station.log(job).strip()} mounted"


@with_daemon
def storage_classes(station, path):
    shutil.copy(path, station.home.storage_classes)
    return command(station, "volumes", "create", "v", "--size", "1G")


@with_daemon
def dawdling(station, path):
    message = framed(protocol.enveloped(protocol.ListJobs()))
    with Client(station.home).reach() as connection:
        connection.sendall(message[:-1])
        time.sleep(number(path))
        with suppress(ConnectionError):
            connection.sendall(message[-1:])
        return reply(connection)


@with_daemon
def crowd(station, path):
    """All the clients but the last wait for a job."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    job, client = JobRef(int(station.hold())), Client(station.home)
    with ExitStack() as stack:
        waiters = [stack.enter_context(client.reach()) for _ in range(number(path) - 1)]
        for each in waiters:
            each.sendall(framed(protocol.enveloped(protocol.Wait(Selection.of(job)))))
        client.ask(protocol.ListJobs(), protocol.Listing)
        station.release(job)
        return Counter(map(reply, waiters))


@with_daemon
def hoarding(station, path):
    """Each client sends the first mebibyte of a request, and no more."""
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(station.home).reach()) for _ in range(number(path))]
        for each in clients:
            with suppress(ConnectionError):
                each.sendall((2 * MIB).to_bytes(HEADER).ljust(MIB))
        return list(map(reply, select.select(clients, [], [], 2)[0])) or "all are awaited"


def running(**fields):
    return bare_pod(containers=[container(command=["true"], **fields)])


def doubling(size):
    """Each variable is twice the one before."""
    env = [{"name": f"V{n + 1}", "value": f"$(V{n})$(V{n})"} for n in range(size.bit_length() - 1)]
    return json.dumps(running(env=[{"name": "V0", "value": "x"}, *env]))


def sweep(tasks):
    job = workload("batch/v1", "Job", completions=tasks, template={"spec": running()["spec"]})
    return json.dumps(job)


def variables(count):
    return json.dumps(running(env=[{"name": f"V{n}", "value": "$(V0)"} for n in range(count)]))


def many_classes(size):
    head = "usual: {socket: /csi.sock, default: true}"
    return padded(
        rows(head, STORAGE_CLASS, size // len(STORAGE_CLASS.format(0)) - 2), max(size, 64)
    )


LIMITS = [
    Case("storage classes", MIB, many_classes, storage_classes, "limit of 1 MiB", slow=True),
    Case("tasks of a job", 100_000, sweep, apply, "100,000"),
    Case("tasks of an array", 100_000, str, array, "at most 100,000", works="100000", slow=True),
    Case("expanded variables", 8 * MIB - 1, doubling, apply, "8 MiB", 2),
    Case("a job's program", 8 * MIB, str, large_job, "8 MiB", works="1 jobs", slow=True),
    Case("a job's name", 253, lambda n: "x" * n, named, "253 characters", slow=True),
    Case("mounts", 256, str, mounting, "at most 256", works="256 mounted", slow=True),
    Case("request", 64 * MIB, str, large_request, "64 MiB", works="64 jobs", slow=True),
    Case("request's seconds", 60, str, dawdling, "hung up", 3, works="Listing", slow=True),
    Case("open requests' MiB", 256, str, hoarding, "256 MiB", works="awaited", slow=True),
    Case("clients", 4096, str, crowd, "4,096 clients", works="4095", slow=True),
]

GROWTH = [
    Case("a job's variables", 2000, variables, apply),
]
