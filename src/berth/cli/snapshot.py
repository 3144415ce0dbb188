"""`berth snapshot`."""

import click

from berth.cli.common import terminal
from berth.cli.common.files import OutputFormat, writing
from berth.cli.common.inputs import cluster_errors_exit, cluster_options, warn
from berth.model.words import counted


@click.command("snapshot")
@click.argument("target", metavar="[FILE]", default="-", type=click.Path(readable=False))
@cluster_options
def command(target: str, kubeconfig: str | None, context: str | None) -> None:
    """Save what `berth plan` needs from a cluster, as JSON, to FILE or standard output.

    It needs only the right to list. Environment values, commands, arguments, probes and unknown
    annotations are left out; names, labels and images are kept. A FILE that ends in .gz,
    .bz2, .xz or .zst is compressed. No file but an older snapshot is replaced.

    \b
      berth snapshot cluster.json
      berth plan cluster.json job.yaml
    """
    from berth.kube import snapshot
    from berth.kube.api import find_access

    product = OutputFormat("a snapshot", snapshot.is_snapshot, mode=0o600)
    with writing(target, product) as file, cluster_errors_exit():
        count = snapshot.write(snapshot.read(find_access(kubeconfig, context), warn), file)
    if target != "-":
        terminal.echo(f"Saved {counted(count, 'object')} to {terminal.safe(target)}", err=True)
