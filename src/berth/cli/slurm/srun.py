"""`srun`: within a batch job it starts a step, and elsewhere it is a job of its own."""

import os
from collections.abc import Sequence
from pathlib import Path

from berth.cli.common import host, terminal
from berth.cli.slurm import common, step
from berth.formats.slurm import values
from berth.formats.slurm.options import SRUN, Option
from berth.formats.slurm.request import Options
from berth.host.ipc import protocol
from berth.host.jobs.values import JobRef, new_token

_USAGE = """
Usage: srun [OPTIONS] COMMAND...
Within a batch job, starts COMMAND once for each task. Elsewhere it first waits for room, which it
asks for by the options of `sbatch`. With --jobid, it runs COMMAND once inside that running job.
Its own options: -n, -c, --gpus-per-task, --exact, -o, -e, -l, -K, -t, -D, --export, --pty"""


def main(arguments: Sequence[str]) -> None:
    given, argv = common.read_line("srun", SRUN, arguments, _USAGE)
    if not argv:
        terminal.fail("srun: name a command")
    options = Options(given)
    own = os.environ.get("SLURM_JOB_ID") if "BERTH_RUN" in os.environ else None
    named = options.take("jobid", values.job_id)
    if named and options.text("jobid") != own:
        raise SystemExit(host.enter(JobRef(*named), argv, options.flag("pty")))
    raise SystemExit(step.run(options, argv) if own else _as_job(options, given, argv))


def _as_job(options: Options, given: Sequence[Option], argv: Sequence[str]) -> int:
    from msgspec.structs import replace

    from berth.cli.slurm import submission
    from berth.host.client import streams

    passed = [each for each in given if each.name in step.ONLY_OF_STEPS]
    step.check(Options(passed))
    has_terminal = options.flag("pty") and streams.has_terminal()
    options.drop(*step.ONLY_OF_STEPS)
    words = [f"--{it.name}" if it.value is None else f"--{it.name}={it.value}" for it in passed]
    with host.connected() as client:
        job = submission.new_job(client, options, ["srun", *words, "--", *argv], None)
        name = options.text("job-name") or Path(argv[0].split(" ")[0]).name[:64] or "srun"
        spec = replace(job.spec, name=terminal.safe(name), attached=True)
        job = replace(job, spec=spec, program=replace(job.program, terminal=has_terminal))
        return host.run_attached(client, protocol.Submit(new_token(), (job,)), quiet=True)
