"""`berth leftovers`."""

from typing import TYPE_CHECKING

import click

from berth.cli.common.inputs import cluster_errors_exit, cluster_options
from berth.cli.common.output import Output, format_option
from berth.cli.common.terminal import Cell, echo, echo_table, safe

if TYPE_CHECKING:
    from berth.kube.leftovers.report import Leftovers

_RECREATED = {True: "yes", False: "no", None: "unknown"}


@click.command("leftovers")
@cluster_options
@click.option(
    "--scheduler-name",
    "schedulers",
    metavar="NAME",
    multiple=True,
    default=["berth"],
    help="A schedulerName that Berth answered to. May repeat. Default: berth.",
)
@format_option
def command(
    kubeconfig: str | None, context: str | None, schedulers: tuple[str, ...], output: Output
) -> None:
    """List what an uninstalled Berth has left, and the kubectl lines that clear it.

    That is the pods that still wait for it and must be made again, the node locks, and its notes,
    stand-ins, claim reservations and Leases. It changes nothing.
    """
    import asyncio

    from berth.kube.api import find_access
    from berth.kube.leftovers.report import Kubectl
    from berth.kube.leftovers.traces import find_leftovers

    given = {"kubeconfig": kubeconfig, "context": context}
    kubectl = Kubectl([f"--{flag}={value}" for flag, value in given.items() if value])
    with cluster_errors_exit():
        found = asyncio.run(find_leftovers(find_access(kubeconfig, context), schedulers, kubectl))
    output.show(found, _echo_leftovers)


def _echo_leftovers(found: "Leftovers", show_all: bool) -> None:
    tables: dict[tuple[str, ...], list[list[str | Cell]]] = {
        ("POD", "CONTROLLER", "RECREATED", "WHAT TO DO"): [
            [f"{it.namespace}/{it.name}", it.controller or "-", _RECREATED[it.recreated], it.advice]
            for it in found.pods
        ],
        ("NODE", "LOCK", "OWNER", "STATE"): [
            [it.node, it.key, it.owner or "-", f"{it.state}: {it.why}"] for it in found.locks
        ],
        ("KIND", "NAME", "WHY"): [
            [it.kind, f"{it.namespace}/{it.name}" if it.namespace else it.name, it.why]
            for it in found.others
        ],
    }
    if not any(tables.values()):
        echo("Nothing is left.")
    for header, rows in tables.items():
        if rows:
            echo_table(header, rows)
            echo()
    if found.commands:
        echo("To clear them, in this order:\n")
        echo("\n".join(map(safe, found.commands)))
