"""`berth apply`."""

import click

from berth.cli.common import host, terminal
from berth.host.ipc import protocol
from berth.host.jobs.values import CallerContext, new_token


@click.command("apply")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path(readable=False))
@click.option(
    "-f",
    "--filename",
    "named",
    multiple=True,
    metavar="PATH",
    type=click.Path(readable=False),
    help="The same as PATH, as kubectl writes it.",
)
def command(paths: tuple[str, ...], named: tuple[str, ...]) -> None:
    """Queue the commands of Pod and Job manifests as processes, and print each job's id and name.

    PATH is a YAML or JSON file, a folder of them, or - for standard input. Images are not used.
    Either all the jobs are queued, or none is.
    """
    if not (paths := named + paths):
        raise click.UsageError("Name a file, a folder or - for standard input.")
    with host.connected() as client:
        from berth.host.manifests.reader import read_jobs

        has_queues = client.home.has_queue_file
        new_jobs, warnings = read_jobs(paths, CallerContext.here(), has_queues)
        terminal.echo_warnings(warnings)
        if not new_jobs:
            terminal.fail("the input has no Pod or Job to run")
        host.tell(
            "images are not used: the commands run as processes, with this machine's programs"
        )
        with host.submitted(client, protocol.Submit(new_token(), tuple(new_jobs))) as accepted:
            terminal.echo_warnings(accepted.warnings)
            for job, new_job in zip(accepted.jobs, new_jobs, strict=True):
                terminal.echo(f"{job} {terminal.safe(new_job.spec.name)}")
