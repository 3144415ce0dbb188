"""`berth run`."""

import os
import re
from pathlib import Path

import click
from msgspec.structs import replace

from berth.cli.common import host, terminal
from berth.cli.common.options import MIB, size, whole_number
from berth.host.jobs.mounts import Mount, Scratch, parse_mount
from berth.host.jobs.values import (
    MOST_TASKS,
    CallerContext,
    Command,
    JobSpec,
    NewJob,
    ResourceRequest,
    new_token,
)
from berth.model.times import duration

_SPAN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_MOST = 2**31 - 1


def array(text: str) -> tuple[tuple[int, ...], int]:
    """The indices, and the cap or 0."""
    spans, capped, cap = text.partition("%")
    found = [_SPAN.fullmatch(span) for span in spans.split(",")]
    ranges = [range(int(f[1]), int(f[2] or f[1]) + 1, int(f[3] or 1)) for f in found if f]
    if (
        len(ranges) < len(found)
        or not all(ranges)
        or (capped and not re.fullmatch("[1-9][0-9]{0,8}", cap))
    ):
        raise ValueError(f'"{text}" is not a list of indices such as 0-99, 1,5,7 or 0-99:2%4')
    if sum(map(len, ranges)) > MOST_TASKS:
        raise ValueError(f"an array has at most {MOST_TASKS:,} tasks")
    return tuple(sorted({index for each in ranges for index in each})), int(cap or 0)


def job_list(text: str) -> list[int]:
    refs = [host.job_ref(part) for part in text.split(",")]
    if any(ref.task is not None for ref in refs):
        raise ValueError("a job can run after a whole array, but not after one task")
    return [ref.job for ref in refs]


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option(
    "-c",
    "--cpus",
    type=whole_number(1, _MOST),
    metavar="N",
    help="Logical CPUs, on cores of its own.",
)
@click.option(
    "-m", "--memory", type=size, metavar="SIZE", help="The most that it may use, such as 16G."
)
@click.option("-g", "--gpus", type=whole_number(0, _MOST), metavar="N", help="Whole cards.")
@click.option("--gpu-memory", type=size, metavar="SIZE", help="Only this much of each card.")
@click.option(
    "-t",
    "--time",
    "limit",
    type=duration,
    metavar="TIME",
    help="A limit, such as 90m; lets it start sooner.",
)
@click.option(
    "-p",
    "--priority",
    type=whole_number(-(10**9), 10**9),
    default=0,
    metavar="N",
    help="Higher goes first, among your own jobs.",
)
@click.option("--queue", default="", metavar="NAME", help="A queue of the daemon's queues.yaml.")
@click.option("-n", "--name", metavar="NAME", help="For listings. Default: the command's.")
@click.option(
    "--array",
    "tasks",
    type=array,
    metavar="0-99%4",
    help="A task for each index, at most 4 at once. Implies -d.",
)
@click.option(
    "--after", type=job_list, multiple=True, metavar="JOB", help="Once these jobs have succeeded."
)
@click.option(
    "-v",
    "--volume",
    "mounts",
    type=parse_mount,
    multiple=True,
    metavar="SOURCE:TARGET[:ro]",
    help="Show a path, or claim=NAME, at TARGET. May repeat.",
)
@click.option("--scratch", type=size, metavar="SIZE", help="An empty /scratch, in its memory.")
@click.option("--preemptible", is_flag=True, help="It may be evicted, and is then queued again.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's id, and return at once.")
@click.option("-q", "--quiet", is_flag=True, help="Do not report the grant.")
@click.argument("argv", nargs=-1, required=True, metavar="[--] COMMAND...", type=click.UNPROCESSED)
def command(
    cpus: int | None,
    memory: int | None,
    gpus: int | None,
    gpu_memory: int | None,
    limit: float | None,
    priority: int,
    queue: str,
    name: str | None,
    tasks: tuple[tuple[int, ...], int] | None,
    after: tuple[list[int], ...],
    mounts: tuple[Mount, ...],
    scratch: int | None,
    preemptible: bool,
    detach: bool,
    quiet: bool,
    argv: tuple[str, ...],
) -> None:
    """Wait for a turn, then run a command on cards and cores of its own.

    Without --cpus and --memory, a job gets its GPUs' share of both, or else one core's share.
    The exit status is the job's. Ctrl-C goes to the job; twice in a second, it cancels it.

    \b
      berth run --gpus 1 --cpus 8 -- python train.py
      berth run --array 0-99%4 -- sh -c './trial $BERTH_ARRAY_INDEX'
    """
    if gpu_memory and gpus == 0:
        raise click.UsageError("--gpu-memory needs a GPU.")
    with host.connected() as client:
        from berth.host.client import session
        from berth.host.ipc import protocol

        indices, cap = tasks or ((), 0)
        attached = not (detach or indices)
        resources = ResourceRequest(
            cpus=cpus or 0,
            memory=memory or 0,
            gpus=gpus or int(bool(gpu_memory)),
            gpu_memory=-(-(gpu_memory or 0) // MIB),
            time_limit=limit or 0,
            priority=priority,
            queue=terminal.safe(queue),
            preemptible=preemptible,
        )
        name = terminal.safe(name or _default_name(argv[0]))
        spec = JobSpec(
            name, resources, cap, tuple(job for jobs in after for job in jobs), attached=attached
        )
        context = CallerContext.here()
        if scratch:
            mounts += (Mount(Scratch("scratch", memory=True, size=scratch), b"/scratch"),)
        only = Command(tuple(map(os.fsencode, argv)), context.folder, mounts=mounts)
        program = replace(context.program(((only,),)), terminal=attached and session.has_terminal())
        request = protocol.Submit(new_token(), (NewJob(spec, program, indices),))
        if attached:
            raise SystemExit(host.run_attached(client, request, quiet=quiet))
        with host.submitted(client, request) as accepted:
            terminal.echo_warnings(accepted.warnings)
            terminal.echo(str(accepted.jobs[0]))


def _default_name(command: str) -> str:
    """Every user sees it, and a command that was quoted whole has its arguments in this word."""
    program = command if os.access(command, os.F_OK) else "".join(command.split()[:1])
    return ("=" not in program and Path(program).name[:64]) or "job"
