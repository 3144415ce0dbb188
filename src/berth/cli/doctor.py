"""`berth doctor`."""

import click

from berth.cli.common import host, terminal
from berth.cli.common.output import Output, format_option
from berth.cli.common.terminal import echo, safe
from berth.host.ipc import protocol


@click.command("doctor")
@format_option
def command(output: Output) -> None:
    """Say what the daemon found on this machine, and how it enforces each limit."""
    findings = host.ask(protocol.GetStatus(), protocol.Status)
    if output.is_json:
        host.echo_as_json(findings)
        return
    for subject, fact in findings.facts.items():
        echo(f"{subject + ':':9} {safe(fact)}")
    terminal.echo_warnings(findings.warnings)
