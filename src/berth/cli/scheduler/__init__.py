"""`berth scheduler`."""

import gc
from typing import Any

import click
import uvloop

from berth.cli.common.cluster import cluster_errors_exit, cluster_options
from berth.cli.common.logs import log_level_option, start_logging
from berth.cli.common.options import policy_option, preemption_option
from berth.cli.scheduler.options import (
    Options,
    address,
    certificate_in,
    config_map,
    kubernetes_name,
    kubernetes_names,
    lease_duration,
    token_file,
)
from berth.cli.scheduler.serving import serve
from berth.engine.api import RESERVE_AFTER
from berth.kube.selectors import parse_selector
from berth.model import times


@click.command("scheduler")
@cluster_options
@click.option(
    "--scheduler-name",
    metavar="NAME",
    type=kubernetes_name,
    multiple=True,
    help="Place the pods with this schedulerName. May repeat. Default: berth; with --shadow, any.",
)
@click.option(
    "--node-selector",
    metavar="SELECTOR",
    type=parse_selector,
    default="",
    help="Use only the nodes with these labels, written as for kubectl.",
)
@click.option(
    "--namespaces", metavar="A,B", type=kubernetes_names, help="Place only these namespaces' pods."
)
@policy_option
@preemption_option
@click.option(
    "--reserve-after",
    metavar="TIME",
    type=times.duration,
    default=times.format_duration(RESERVE_AFTER),
    show_default=True,
    help="Hold room for a job that has waited this long, even if no limit tells when it frees.",
)
@click.option(
    "--autoscaler",
    is_flag=True,
    help="Make stand-in pods for a gang's missing members while it is short of nodes.",
)
@click.option(
    "--beside-volcano",
    is_flag=True,
    help="Volcano runs here too, so leave it to admit PodGroups that have no pods yet.",
)
@click.option("--shadow", is_flag=True, help="Write nothing; report where Berth would differ.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    type=address,
    help="For health, metrics and reports. Default: 127.0.0.1:9080, or any port if that is taken.",
)
@click.option(
    "--tls",
    metavar="FOLDER",
    type=certificate_in,
    help="Serve those over HTTPS, with the tls.crt and tls.key in this folder.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    type=token_file,
    help="Holds the bearer token for routes that show workloads.",
)
@click.option(
    "--config-namespace",
    metavar="NAME",
    type=kubernetes_name,
    help="Where yunikorn-configs and yunikorn-defaults are. Default: Berth's pod's, else yunikorn.",
)
@click.option(
    "--hami-config",
    metavar="NAMESPACE/NAME",
    type=config_map,
    help="HAMi's device ConfigMap. Default: kube-system/hami-scheduler-device, if it exists.",
)
@click.option(
    "--webhook-tls",
    metavar="FOLDER",
    type=certificate_in,
    help="Serve the admission webhook, with the tls.crt and tls.key in this folder.",
)
@click.option(
    "--webhook-listen",
    metavar="HOST:PORT",
    type=address,
    default="127.0.0.1:9443",
    show_default=True,
    help="Where the webhook is served.",
)
@click.option(
    "--webhook-skip",
    metavar="A,B",
    type=kubernetes_names,
    help="Namespaces that the webhook leaves alone, besides kube-system and the Lease's.",
)
@click.option(
    "--webhook-cards",
    is_flag=True,
    help="Replace HAMi's webhook: route and check every pod that asks for a card.",
)
@click.option(
    "--lease-namespace",
    metavar="NAME",
    type=kubernetes_name,
    default="kube-system",
    show_default=True,
    help="Where the Lease is, by which replicas elect their leader.",
)
@click.option(
    "--lease-name",
    metavar="NAME",
    type=kubernetes_name,
    default="berth",
    show_default=True,
    help="Replicas with one Lease are one scheduler.",
)
@click.option(
    "--lease-duration",
    metavar="TIME",
    type=lease_duration,
    default="15s",
    show_default=True,
    help="How long a dead leader is waited for. A write may take a third of it.",
)
@log_level_option
def command(**given: Any) -> None:
    """Bind a live cluster's pods, with the engine that `berth plan` uses.

    Run several for availability: one leads, and the others stand by.
    """
    options = Options(**given)
    if options.shadow and options.webhook_tls:
        raise click.UsageError("--shadow changes nothing, so it cannot serve the webhook")
    if options.webhook_cards and not options.webhook_tls:
        raise click.UsageError("--webhook-cards needs --webhook-tls")
    start_logging(options.log_level)
    # Requests make many short-lived objects, and at Python's default each burst rescans the cache.
    gc.set_threshold(20_000)
    with cluster_errors_exit():
        uvloop.run(serve(options))
