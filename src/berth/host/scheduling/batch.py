"""What a batch job gets that only its start decides: `SLURM_*` variables, and its files' names."""

import os
import socket
import time

from msgspec.structs import replace

from berth.formats.slurm.patterns import file_name
from berth.host.jobs.values import STEP_COUNTER_VARIABLE, Batch, Grant, JobHeader, JobRef, Program
from berth.host.storage.home import Home

_MARK = b"SLURM_CLUSTER_NAME", b"berth"


def host_name() -> str:
    return socket.gethostname().partition(".")[0]


def as_batch_job(
    program: Program, job: JobHeader, ref: JobRef, grant: Grant, restarts: int, home: Home
) -> Program:
    """Any other job only loses the variables of a batch job that submitted it."""
    if (batch := program.batch) is None:
        if program.env.get(_MARK[0]) != _MARK[1]:
            return program
        env = {name: text for name, text in program.env.items() if not name.startswith(b"SLURM")}
        return replace(program, env=env)
    variables, resources, now = _identity(job, ref), job.spec.resources, int(time.time())
    amounts = {
        "CPUS_ON_NODE": resources.cpus,
        "JOB_CPUS_PER_NODE": resources.cpus,
        "GPUS_ON_NODE": len(grant.gpus),
        "JOB_GPUS": ",".join(str(gpu.index) for gpu in grant.gpus),
        "JOB_START_TIME": now,
        "JOB_END_TIME": resources.time_limit and now + int(resources.time_limit),
        "RESTART_COUNT": restarts,
    }
    variables |= {f"SLURM_{name}": str(amount) for name, amount in amounts.items() if amount}
    env = program.env | {os.fsencode(k): os.fsencode(v) for k, v in variables.items()}
    env[_MARK[0]] = _MARK[1]
    env[b"PATH"] = b":".join((bytes(home.shims), env.get(b"PATH", os.fsencode(os.defpath))))
    script = home.script(job.owner.uid, ref)
    env[STEP_COUNTER_VARIABLE] = bytes(script.with_suffix(".steps"))
    (command,) = program.stages[-1]
    if batch.script:
        argv = *batch.interpreter, bytes(script), *command.argv[1:]
        program = replace(program, stages=((replace(command, argv=argv),),))
    # Slurm would empty the files again, and so lose the output of the runs before.
    append = restarts > 0 if batch.append is None else batch.append
    return replace(program, env=env, batch=replace(named(program, job, ref), append=append))


def named(program: Program, job: JobHeader, ref: JobRef) -> Batch:
    """With this task's paths in place of the patterns. The folder's own name is no pattern."""
    batch, variables = program.batch or Batch(), _identity(job, ref)

    def path(pattern: bytes) -> bytes:
        start = (
            b"" if pattern.startswith(b"/") else program.stages[-1][0].folder.rstrip(b"/") + b"/"
        )
        return pattern and start + os.fsencode(file_name(os.fsdecode(pattern), variables))

    return replace(
        batch, input=path(batch.input), output=path(batch.output), error=path(batch.error)
    )


def _identity(job: JobHeader, ref: JobRef) -> dict[str, str]:
    number, host = job.spec.number_of(ref), host_name()
    found: dict[str, object] = {
        **dict.fromkeys(("JOB_ID", "JOBID"), number),
        **dict.fromkeys(("JOB_NODELIST", "NODELIST", "SUBMIT_HOST"), host),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), 1),
        **dict.fromkeys(("NODEID", "PROCID", "LOCALID"), 0),
        "JOB_NAME": job.spec.name,
        "JOB_USER": job.owner.name,
        "JOB_UID": job.owner.uid,
        "JOB_GID": job.owner.gid,
    }
    if ref.task is not None:
        found |= {"ARRAY_JOB_ID": job.id, "ARRAY_TASK_ID": ref.task}
    return {f"SLURM_{name}": str(value) for name, value in found.items()} | {
        "SLURMD_NODENAME": host
    }
