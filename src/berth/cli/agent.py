"""`berth agent`."""

import asyncio
import signal
from pathlib import Path

import click

from berth.cli.common.inputs import cluster_errors_exit, cluster_options
from berth.cli.common.logs import log_level_option, start_logging
from berth.formats.kubernetes.names import is_domain
from berth.kube.agent.inspector import NodeInspector
from berth.kube.agent.publisher import Publisher
from berth.kube.api import Access, Client, find_access
from berth.machine.sysfs import SYSFS

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("agent")
@cluster_options
@click.option(
    "--node",
    metavar="NAME",
    envvar="NODE_NAME",
    required=True,
    show_envvar=True,
    help="The node that it runs on.",
)
@click.option(
    "--kubelet-root",
    type=_FOLDER,
    default="/var/lib/kubelet",
    show_default=True,
    help="Kubelet's --root-dir.",
)
@click.option(
    "--kubelet-config",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Kubelet's --config, then its --config-dir. Default: config.yaml in its root.",
)
@click.option(
    "--kubelet-flags",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A unit or environment file with kubelet's flags. Default: kubeadm-flags.env in its root.",
)
@click.option("--device-plugins", type=_FOLDER, help="Default: device-plugins in its root.")
@click.option(
    "--sysfs",
    type=_FOLDER,
    default=SYSFS,
    show_default=True,
    help="Where the node's sysfs is mounted.",
)
@log_level_option
def command(
    kubeconfig: str | None,
    context: str | None,
    node: str,
    kubelet_root: Path,
    kubelet_config: tuple[Path, ...],
    kubelet_flags: tuple[Path, ...],
    device_plugins: Path | None,
    sysfs: Path,
    log_level: str,
) -> None:
    """Report this node's cores, and who holds them, in its annotations.

    It runs on the node, as the chart's DaemonSet does, and only reads kubelet's files.
    """
    if not is_domain(node):
        raise click.BadParameter(f"{node!r} is not a Kubernetes name", param_hint="--node")
    start_logging(log_level)
    inspector = NodeInspector(kubelet_root, kubelet_config, sysfs, device_plugins, kubelet_flags)
    with cluster_errors_exit():
        asyncio.run(_serve(find_access(kubeconfig, context), node, inspector))


async def _serve(access: Access, node: str, inspector: NodeInspector) -> None:
    async with Client(access) as client, asyncio.TaskGroup() as tasks:
        publishing = tasks.create_task(Publisher(client, node, inspector).run())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, publishing.cancel)
