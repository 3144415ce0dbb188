"""`berth daemon`."""

import os
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from berth.cli.common import host, terminal
from berth.cli.common.options import pretended_cards, size
from berth.host.ipc import protocol
from berth.host.jobs.values import HostError
from berth.model.times import duration

if TYPE_CHECKING:
    from berth.host.daemon.page_links import PageSite


@click.group("daemon")
def command() -> None:
    """Control the daemon behind `berth run`. BERTH_HOME names its folder."""


@command.command()
def start() -> None:
    """Start the daemon, as any command would that needs it."""
    findings = host.ask(protocol.GetStatus(), protocol.Status)
    terminal.echo(f"The daemon runs: {terminal.safe(findings.facts['daemon'])}.")
    terminal.echo("`berth page` prints a link to its page.")
    terminal.echo_warnings(findings.warnings)


@command.command()
def stop() -> None:
    """Stop the daemon. Running jobs go on, and the next daemon adopts them."""
    with host.connected() as client:
        terminal.echo("The daemon has stopped." if client.stop_daemon() else "No daemon runs.")


@command.command()
@click.option(
    "--grace",
    type=duration,
    default="10s",
    envvar="BERTH_GRACE",
    show_default=True,
    show_envvar=True,
    metavar="TIME",
    help="Between TERM and KILL.",
)
@click.option(
    "--cgroups/--no-cgroups",
    default=True,
    envvar="BERTH_CGROUPS",
    show_envvar=True,
    help="Enforce limits with cgroups where that is allowed.",
)
@click.option(
    "--log-limit",
    type=size,
    default="256M",
    envvar="BERTH_LOG_LIMIT",
    show_default=True,
    show_envvar=True,
    metavar="SIZE",
    help="Of each task's log, which keeps its start and its end.",
)
@click.option(
    "--page-port",
    type=click.IntRange(0, 65535),
    envvar="BERTH_PAGE_PORT",
    show_envvar=True,
    metavar="PORT",
    help="On loopback, for `berth page`. Default: 9081, or any port if that is taken.",
)
@click.option(
    "--linger/--no-linger",
    default=True,
    envvar="BERTH_LINGER",
    show_envvar=True,
    help="Turn systemd's lingering on for this user, where a logout would kill the jobs.",
)
@click.option(
    "--idle-after",
    type=duration,
    default="10m",
    envvar="BERTH_IDLE_AFTER",
    show_default=True,
    show_envvar=True,
    metavar="TIME",
    help="Point out a card that a job holds and has not used for so long.",
)
@click.option(
    "--pretend-gpus",
    type=pretended_cards,
    envvar="BERTH_PRETEND_GPUS",
    show_envvar=True,
    metavar="CARDS",
    help="Hand out made-up cards in place of real ones, such as 4x24G or 2x80G,16G.",
)
@click.option("--detach", is_flag=True, hidden=True)
def serve(
    grace: float,
    cgroups: bool,
    log_limit: int,
    page_port: int | None,
    linger: bool,
    idle_after: float,
    pretend_gpus: tuple[int, ...] | None,
    detach: bool,
) -> None:
    """Run the daemon in the foreground."""
    with host.host_errors_exit():
        if detach and os.fork():
            return
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start a thread for every CPU.
        from berth.cli.common.logs import start_logging
        from berth.host.client.connection import READY
        from berth.host.daemon import main
        from berth.host.scheduling.runs import RunOptions
        from berth.host.storage.home import Home

        def report(text: str) -> None:
            """The client that started this daemon reads until the pipe closes."""
            if detach:
                with suppress(BrokenPipeError):
                    os.write(1, os.fsencode(text))
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

        def serve_page(site: "PageSite") -> AbstractAsyncContextManager[str]:
            from berth.web.page.routes import serving_page

            port = page_port or site.earlier_port or page_port
            return serving_page(site.draw, site.viewer_of, site.challenge, port)

        start_logging("info")
        try:
            options = RunOptions(grace, log_limit)
            settings = main.MachineOptions(cgroups, linger, detach, pretend_gpus or (), idle_after)
            main.serve(Home.find(), options, settings, serve_page, lambda: report(READY))
        except HostError as error:
            report(READY if isinstance(error, main.AlreadyRunning) else str(error))
            raise


@command.command()
@click.option(
    "--root",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write below this folder, and start nothing.",
)
def install(root: Path | None) -> None:
    """Install one daemon for all users, as a systemd service. Needs root."""
    with host.host_errors_exit():
        from berth.host.daemon.install import install

        for path in install(root):
            terminal.echo(f"Wrote {terminal.safe(str(path))}")
