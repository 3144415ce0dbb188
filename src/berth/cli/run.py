"""`berth run`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from berth.cli.common import host, terminal
from berth.cli.common.options import MIB, size, whole_number
from berth.cli.common.targets import Place, place_options
from berth.formats.slurm import values
from berth.formats.slurm.script import ignored_lines, script_named
from berth.host.client.naming import default_name
from berth.host.jobs.mounts import Mount, Scratch, parse_mount
from berth.host.jobs.values import (
    MOST_TASKS,
    CallerContext,
    Command,
    Dependency,
    JobRef,
    JobSpec,
    NewJob,
    Requeue,
    WarningSignal,
    new_token,
)
from berth.model.times import duration

if TYPE_CHECKING:
    from berth.host.client.connection import Client
    from berth.host.ipc.protocol import Submit

S = TypeVar("S", bound=Struct)

_MOST = 2**31 - 1
_ONLY_HERE = (
    *("priority", "after", "after_any", "after_failure", "preemptible", "hold", "signal"),
    *("requeue", "on_end"),
)
_ONLY_IN_CLUSTER = ("image", "nodes", "workdir", "scheduler_name")


def array(text: str) -> tuple[tuple[int, ...], int]:
    return values.array(text, MOST_TASKS)


def job_list(text: str) -> list[JobRef]:
    return [host.job_ref(part) for part in text.split(",")]


def warning_signal(text: str) -> WarningSignal:
    name, _, lead = text.partition("@")
    return WarningSignal(values.signal_number(name), duration(lead or "60s"))


def variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and (equals or name in os.environ)):
        raise ValueError(f'"{text}" is neither NAME=VALUE nor a variable that is set')
    return name, value if equals else os.environ[name]


class Flags(NamedTuple):
    """What `berth run` was given. None, or nothing, where a flag was not."""

    cpus: int | None
    memory: int | None
    gpus: int | None
    gpu_memory: int | None
    limit: float | None
    priority: int | None
    queue: str | None
    name: str | None
    tasks: tuple[tuple[int, ...], int] | None
    after: tuple[list[JobRef], ...]
    after_any: tuple[list[JobRef], ...]
    after_failure: tuple[list[JobRef], ...]
    hold: bool
    signal: WarningSignal | None
    grace: float | None
    requeue: int | None
    on_end: str | None
    env: tuple[tuple[str, str], ...]
    mounts: tuple[Mount, ...]
    scratch: int | None
    preemptible: bool
    detach: bool
    quiet: bool
    image: str | None
    nodes: int | None
    workdir: str | None
    scheduler_name: str | None

    @property
    def gpu_count(self) -> int | None:
        return self.gpus or (1 if self.gpu_memory else self.gpus)

    @property
    def gpu_mebibytes(self) -> int:
        return -(-(self.gpu_memory or 0) // MIB)

    @property
    def volumes(self) -> tuple[Mount, ...]:
        scratch = Mount(Scratch("scratch", memory=True, size=self.scratch or 0), b"/scratch")
        return (*self.mounts, scratch) if self.scratch else self.mounts

    @property
    def dependencies(self) -> tuple[Dependency, ...]:
        return (
            *(Dependency(*ref) for refs in self.after for ref in refs),
            *(Dependency(*ref, "end") for refs in self.after_any for ref in refs),
            *(Dependency(*ref, "failure") for refs in self.after_failure for ref in refs),
        )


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
    metavar="N",
    help="Higher goes first, among your own jobs.",
)
@click.option("--queue", metavar="NAME", help="A queue of the daemon's queues.yaml.")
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
    "--after-any", type=job_list, multiple=True, metavar="JOB", help="Once these have ended."
)
@click.option(
    "--after-failure", type=job_list, multiple=True, metavar="JOB", help="Only if these fail."
)
@click.option("--hold", is_flag=True, help="Not before `berth release`.")
@click.option(
    "--signal",
    type=warning_signal,
    metavar="USR1@5m",
    help="Send the command this, so long before its limit.",
)
@click.option("--grace", type=duration, metavar="TIME", help="Between TERM and KILL; at most 5m.")
@click.option(
    "--requeue",
    type=whole_number(0, _MOST),
    metavar="N",
    help="Queue it again at its limit, up to N times, and if it is lost.",
)
@click.option(
    "--on-end",
    envvar="BERTH_ON_END",
    show_envvar=True,
    metavar="COMMAND",
    help="A shell command to call when it has ended.",
)
@click.option(
    "-e", "--env", type=variable, multiple=True, metavar="NAME[=VALUE]", help="Set a variable."
)
@click.option(
    "-v",
    "--volume",
    "mounts",
    multiple=True,
    metavar="SOURCE:TARGET[:ro]",
    help="Show a path, or claim=NAME, at TARGET. May repeat.",
)
@click.option("--scratch", type=size, metavar="SIZE", help="An empty /scratch, in its memory.")
@click.option("--preemptible", is_flag=True, help="It may be evicted, and is then queued again.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's id, and return at once.")
@click.option("-q", "--quiet", is_flag=True, help="Do not report the grant.")
@place_options
@click.option(
    "--image", metavar="IMAGE", help="In a cluster, what it runs in. Default: $BERTH_IMAGE."
)
@click.option(
    "--nodes",
    type=whole_number(1, MOST_TASKS),
    metavar="N",
    help="In a cluster, a gang of N pods, with torchrun's variables.",
)
@click.option("--workdir", metavar="FOLDER", help="In a cluster. Default: the image's.")
@click.option("--scheduler-name", metavar="NAME", help="In a cluster. Default: berth.")
@click.argument("argv", nargs=-1, required=True, metavar="[--] COMMAND...", type=click.UNPROCESSED)
def command(place: Place, argv: tuple[str, ...], mounts: tuple[str, ...], **given: Any) -> None:
    """Wait for a turn, then run a command on cards and cores of its own.

    Without --cpus and --memory, a job gets its GPUs' share of both, or else one core's share.
    The exit status is the job's. Ctrl-C goes to the job; twice in a second, it cancels it.
    If COMMAND is a Slurm script, its #SBATCH lines apply wherever no flag does.

    \b
      berth run --gpus 1 --cpus 8 -- python train.py
      berth run --array 0-99%4 -- sh -c './trial $BERTH_ARRAY_INDEX'
      berth run --cluster --image IMAGE --nodes 2 --gpus 8 -- torchrun train.py
    """
    try:
        flags = Flags(**given, mounts=tuple(parse_mount(it, not place.is_cluster) for it in mounts))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'-v' / '--volume'") from None
    if flags.gpu_memory and flags.gpus == 0:
        raise click.UsageError("--gpu-memory needs a GPU.")
    context = click.get_current_context()
    for name in _ONLY_HERE if place.is_cluster else _ONLY_IN_CLUSTER:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            why = "does not work with" if place.is_cluster else "needs"
            raise click.UsageError(f"--{name.replace('_', '-')} {why} --cluster.")
    if place.is_cluster:
        raise SystemExit(_run_in_cluster(place, flags, argv))
    with host.connected() as client:
        from berth.host.ipc import protocol

        job = new_job(client, flags, argv)
        if job.spec.attached and (batch := job.program.batch) and batch.output and not flags.quiet:
            folder = job.program.stages[0][0].folder
            path = Path(os.fsdecode(folder), os.fsdecode(batch.output))
            host.tell(f"its output goes to {path}, as its script says")
        raise SystemExit(_send(client, protocol.Submit(new_token(), (job,)), flags.quiet))


def take_over(sent: dict[str, Any], quiet: bool, trouble: BaseException) -> int:
    """From `quick_run`, which has sent this request, or tried to."""
    from berth.cli import failures_exit
    from berth.host.client.streams import Left
    from berth.host.ipc import protocol

    request = msgspec.convert(sent, protocol.Submit)
    with failures_exit(), host.connected() as client:
        if isinstance(trouble, Left):
            return host.left(trouble)
        if isinstance(trouble, KeyboardInterrupt):
            return host.give_up(client, request)
        return _send(client, request, quiet)


def _send(client: "Client", request: "Submit", quiet: bool) -> int:
    if request.new_jobs[0].spec.attached:
        return host.run_attached(client, request, quiet=quiet)
    with host.submitted(client, request) as accepted:
        terminal.echo_warnings(accepted.warnings)
        terminal.echo(str(accepted.jobs[0]))
    return 0


def new_job(client: "Client", flags: Flags, argv: Sequence[str]) -> NewJob:
    from berth.host.client import streams

    if file := script_named(argv[0]):
        job = _batch_job(client, flags, file, argv)
    else:
        if warning := ignored_lines(argv):
            terminal.echo_warnings([warning])
        here = CallerContext.here()
        only = Command(tuple(map(os.fsencode, argv)), here.folder)
        job = NewJob(JobSpec(terminal.safe(default_name(argv[0]))), here.program(((only,),)))
    indices, cap = flags.tasks or (job.indices, job.spec.cap)
    attached = not (flags.detach or indices)
    resources = _with(
        job.spec.resources,
        cpus=flags.cpus,
        memory=flags.memory,
        gpus=flags.gpu_count,
        gpu_memory=flags.gpu_mebibytes,
        time_limit=flags.limit,
        priority=flags.priority,
        queue=flags.queue and terminal.safe(flags.queue),
        preemptible=flags.preemptible,
    )
    spec = _with(
        replace(job.spec, resources=resources, cap=cap, attached=attached),
        name=terminal.safe(flags.name) if flags.name else None,
        after=flags.dependencies or None,
        held_by="you" if flags.hold else None,
        requeue=None if flags.requeue is None else Requeue(True, True, flags.requeue),
    )
    program = _with(
        job.program,
        stages=((replace(job.program.stages[0][0], mounts=flags.volumes),),),
        env=job.program.env | {os.fsencode(name): os.fsencode(text) for name, text in flags.env},
        terminal=attached and not job.program.batch and streams.has_terminal(),
        grace=flags.grace,
        warning=flags.signal,
        on_end=None if flags.on_end is None else os.fsencode(flags.on_end),
    )
    return replace(job, spec=spec, program=program, indices=indices)


def _with(value: S, **fields: object) -> S:
    return replace(value, **{name: each for name, each in fields.items() if each is not None})


def _batch_job(client: "Client", flags: Flags, file: str, argv: Sequence[str]) -> NewJob:
    """A line that a flag overrides is not judged, and the script's variables follow the flags."""
    from berth.cli.slurm import submission
    from berth.formats.slurm.options import Option
    from berth.formats.slurm.request import CPU_OPTIONS, GPU_OPTIONS, Options

    script = submission.script_in(file)
    given = {
        **dict.fromkeys(CPU_OPTIONS if flags.cpus else (), ""),
        **dict.fromkeys(() if flags.gpu_count is None else (*GPU_OPTIONS, "ntasks-per-gpu"), ""),
        **({"gpus": str(flags.gpu_count)} if flags.gpu_count else {}),
        **({"mem": str(-(-flags.memory // MIB))} if flags.memory else {}),
        **({"time": ""} if flags.limit else {}),
        **({} if flags.queue is None else {"partition": ""}),
        **({"dependency": ""} if flags.dependencies else {}),
        **({"array": ""} if flags.tasks else {}),
        **({"signal": ""} if flags.signal else {}),
        **dict.fromkeys(("parsable", "quiet", "wait"), ""),
    }
    overrides = [Option(name, text, "berth run") for name, text in given.items()]
    options = Options(script.options, submission.variable_options(), overrides)
    return submission.new_job(
        client, options, argv, script, cpus=flags.cpus or 0, tasks=flags.tasks
    )


def _run_in_cluster(place: Place, flags: Flags, argv: Sequence[str]) -> int:
    import getpass

    from berth.cli import cluster_jobs
    from berth.kube.jobs.manifest import ClusterJob

    if not (image := flags.image or os.environ.get("BERTH_IMAGE")):
        raise click.UsageError("--cluster needs --image.")
    if flags.nodes and flags.tasks:
        raise click.UsageError("--nodes does not go with --array.")
    if file := script_named(argv[0]):
        terminal.fail(
            f"{file}: #SBATCH lines apply on one machine; give flags, and run `sh SCRIPT`"
        )
    indices, cap = flags.tasks or ((), 0)
    job = ClusterJob(
        name=terminal.safe(flags.name or default_name(argv[0])),
        user=getpass.getuser(),
        image=image,
        argv=argv,
        scheduler=flags.scheduler_name or "berth",
        env=dict(flags.env),
        folder=flags.workdir or "",
        cpus=flags.cpus or 0,
        memory=flags.memory or 0,
        gpus=flags.gpu_count or 0,
        gpu_memory=flags.gpu_mebibytes,
        time_limit=flags.limit or 0,
        grace=flags.grace,
        queue=flags.queue or "",
        nodes=flags.nodes or 0,
        indices=indices,
        cap=cap,
        volumes=list(map(cluster_jobs.volume_of, flags.volumes)),
    )
    return cluster_jobs.run(place, job, detach=flags.detach or bool(indices), quiet=flags.quiet)
