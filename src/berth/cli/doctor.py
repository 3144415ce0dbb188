"""`berth doctor`."""

from typing import NoReturn

import click

from berth.cli.common import host, terminal
from berth.cli.common.inputs import cluster_errors_exit, cluster_options
from berth.cli.common.output import Output, format_option
from berth.cli.common.terminal import echo, safe
from berth.cli.reports.checkup import echo_checkup
from berth.cli.reports.gpu_check import echo_gpu_report
from berth.host.ipc import protocol


@click.command("doctor")
@click.option(
    "--gpus",
    is_flag=True,
    help="Try each free card with small jobs, and print a report to attach to a bug.",
)
@click.option(
    "--cluster",
    is_flag=True,
    help="Check a Kubernetes cluster instead: what it runs, missing rights, and conflicts.",
)
@cluster_options
@format_option
def command(
    gpus: bool, cluster: bool, kubeconfig: str | None, context: str | None, output: Output
) -> None:
    """Say what the daemon found on this machine, and how it enforces each limit."""
    if cluster or kubeconfig or context:
        if gpus:
            raise click.UsageError("--gpus checks this machine, so it does not go with a cluster.")
        _check_cluster(kubeconfig, context, output)
    if gpus:
        _check_gpus(output)
    findings = host.ask(protocol.GetStatus(), protocol.Status)
    if output.is_json:
        host.echo_as_json(findings)
        return
    for subject, fact in findings.facts.items():
        echo(f"{subject + ':':9} {safe(fact)}")
    terminal.echo_warnings(findings.warnings)


def _check_gpus(output: Output) -> NoReturn:
    with host.connected() as client:
        from berth.host.client.gpu_check import check_gpus

        report = check_gpus(client)
    output.show(report, echo_gpu_report)
    raise SystemExit(int(any(check.result == "failed" for check in report.checks)))


def _check_cluster(kubeconfig: str | None, context: str | None, output: Output) -> NoReturn:
    import asyncio

    from berth.kube.api import find_access
    from berth.kube.doctor.checkup import check_cluster

    with cluster_errors_exit():
        found = asyncio.run(check_cluster(find_access(kubeconfig, context)))
    output.show(found, echo_checkup)
    raise SystemExit(int(not found.is_healthy))
