"""`berth explain`."""

import time
from pathlib import Path
from typing import Any

import click

import berth
from berth.cli.common import host, terminal
from berth.cli.common.inputs import Input, input_options
from berth.cli.common.options import queues_option, scheduler_names_option
from berth.cli.common.output import Output, output_options
from berth.cli.reports.explanation import echo_explanation
from berth.host.jobs.values import JobRef


@click.command("explain")
@input_options
@queues_option
@scheduler_names_option
@click.option("--pod", metavar="[NAMESPACE/]NAME", help="Only this pod, or this workload's pods.")
@output_options
def command(given: Input, output: Output, **options: Any) -> None:
    """Say where each unbound pod fits, and what keeps it off the other nodes.

    Each pod is judged on its own against the cluster as given. PATH is a YAML or JSON file,
    a folder of them, or - for standard input. A number, such as 12, names a job on this machine.
    """
    job = host.parse_ref(given.paths[0]) if len(given.paths) == 1 and not given.is_live else None
    if job and not Path(given.paths[0]).exists():
        if any(options.values()):
            raise click.UsageError("A job takes no --pod, --queues or --scheduler-name.")
        _explain_job(job, output)
        return
    now = time.time() if given.is_live else None
    with terminal.progress_bar() as progress:
        explanation = berth.explain(*given.sources(), **options, now=now, progress=progress)
    output.show(explanation, echo_explanation)


def _explain_job(ref: JobRef, output: Output) -> None:
    from berth.cli.reports.jobs import echo_story
    from berth.host.ipc import protocol

    story = host.ask(protocol.Explain(ref), protocol.JobDetails)
    if output.is_json:
        host.echo_as_json(story)
    else:
        echo_story(story, output.show_all)
