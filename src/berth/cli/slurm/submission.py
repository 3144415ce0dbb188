"""A batch script, or a command of `srun`, as a job."""

import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from berth.cli.common import terminal
from berth.formats.errors import InputError
from berth.formats.slurm.options import Option
from berth.formats.slurm.request import Options, Request, Site, exported, read_request
from berth.formats.slurm.script import Script, read_script
from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import (
    MOST_TASKS,
    Batch,
    CallerContext,
    Command,
    Dependency,
    JobSpec,
    NewJob,
    Requeue,
    ResourceRequest,
    WarningSignal,
)
from berth.model.words import strerror

_ALWAYS_EXPORTED = ("BERTH_", "HOME", "USER", "LOGNAME")
_FROM_VARIABLES = {
    **{
        name.upper().replace("-", "_"): name for name in ("account", "constraint", "export", "gres")
    },
    **{name.upper().replace("-", "_"): name for name in ("gpus", "gpus-per-node", "gpus-per-task")},
    **{name.upper().replace("-", "_"): name for name in ("mem-per-cpu", "mem-per-gpu", "job-name")},
    **{name.upper(): name for name in ("partition", "qos", "reservation", "signal")},
    **{name.upper(): name for name in ("output", "error", "input")},
    "MEM_PER_NODE": "mem",
    "TIMELIMIT": "time",
    "ARRAY_INX": "array",
}


def script_in(file: str, stream: IO[bytes] | None = None) -> Script:
    try:
        with stream or Path(file).open("rb") as opened:
            return read_script(file, opened)
    except OSError as error:
        raise InputError(file, None, strerror(error)) from None


def variable_options() -> list[Option]:
    """Those of `SBATCH_*`, which rank between a script's and the command line's."""
    given = ((f"SBATCH_{key}", name) for key, name in _FROM_VARIABLES.items())
    return [Option(name, os.environ[key], f"${key}") for key, name in given if os.environ.get(key)]


def new_job(
    client: Client,
    options: Options,
    argv: Sequence[str],
    script: Script | None,
    *,
    has_default_output: bool = False,
    cpus: int = 0,
    tasks: tuple[tuple[int, ...], int] | None = None,
) -> NewJob:
    """It prints the warnings. With a script, `argv` is its name and its arguments."""
    partitions = tuple(map(terminal.safe, options.text("partition").split(",")))
    found = client.ask(protocol.GetSite(partitions), protocol.Site)
    models = [model for _, model in found.cards]
    site = Site(found.host, found.cpus, found.memory, models, found.partitions, found.caps)
    request = read_request(options, site, MOST_TASKS, cpus)
    if tasks:
        request = request._replace(indices=tasks[0], cap=tasks[1])
    terminal.echo_warnings([*(script.warnings if script else ()), *request.warnings])
    resources = ResourceRequest(
        cpus=request.cpus,
        memory=request.memory << 20,
        gpus=request.gpus,
        time_limit=request.time_limit,
        priority=request.priority,
        queue=request.queue,
        cards=tuple(found.cards[place][0] for place in request.cards),
    )
    spec = JobSpec(
        terminal.safe(request.name or Path(argv[0]).name[:64] or "job"),
        resources,
        request.cap,
        tuple(Dependency(*each) for each in request.after),
        held_by="you" if request.hold else "",
        requeue=Requeue(on_request=request.requeue is not False, when_lost=bool(request.requeue)),
    )
    here = CallerContext.here()
    folder = Path(os.fsdecode(here.folder), request.folder)
    if not folder.is_dir():
        raise options.first("chdir").error("there is no such folder")
    default = "slurm-%A_%a.out" if request.indices else "slurm-%j.out"
    patterns = request.input, request.output or default * has_default_output, request.error
    files = list(map(os.fsencode, patterns))
    text, interpreter = script[:2] if script else (b"", ())
    command = Command(tuple(map(os.fsencode, argv)), bytes(folder))
    signal = request.signal
    program = replace(
        here.program(((command,),)),
        env=_variables(request, here),
        batch=Batch(text, interpreter, files[0], files[1], files[2], request.append),
        on_end=os.environb.get(b"BERTH_ON_END", b""),
        warning=WarningSignal(*signal[:2], not signal.to_script) if signal else None,
    )
    has_no_limit = "time" in options.given and not request.time_limit
    return NewJob(
        spec, program, request.indices, singleton=request.singleton, unlimited=has_no_limit
    )


def _variables(request: Request, here: CallerContext) -> dict[bytes, bytes]:
    own = {os.fsdecode(k): os.fsdecode(v) for k, v in here.env.items()}
    if own.get("SLURM_JOB_ID"):  # They are those of the job that submits this one.
        own = {name: text for name, text in own.items() if not name.startswith("SLURM")}
    variables = exported(request.export, own, _ALWAYS_EXPORTED) | request.variables
    variables["SLURM_SUBMIT_DIR"] = os.fsdecode(here.folder)
    if request.append is not None:
        variables["SLURM_OPEN_MODE"] = "a" if request.append else "t"
    if indices := request.indices:
        steps = {b - a for a, b in pairwise(indices)}
        step = steps.pop() if len(steps) == 1 else 1
        facts = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1], "STEP": step}
        variables |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}
    return {os.fsencode(name): os.fsencode(text) for name, text in variables.items()}
