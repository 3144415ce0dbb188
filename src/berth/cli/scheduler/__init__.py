"""`berth scheduler`: the live driver, joined to the HTTP servers."""

import asyncio
import gc
import logging
import signal
from contextlib import AsyncExitStack
from typing import Any

import click
import uvloop
from aiohttp import web

from berth.cli.common import terminal
from berth.cli.common.inputs import cluster_errors_exit
from berth.cli.common.logs import start_logging
from berth.cli.scheduler.options import USUAL_ADDRESS, Address, Options, flags
from berth.engine.api import CompactionSettings
from berth.kube.admission import Reviewer
from berth.kube.api import Access, Client, find_access
from berth.kube.configuration import Configuration, DeviceConfig
from berth.kube.lease import Lease
from berth.kube.metrics import QUEUE_FILE_BAD, REGISTRY
from berth.kube.scheduler.drawing import begin_drawing
from berth.kube.scheduler.options import SchedulerOptions
from berth.kube.scheduler.service import Candidate, Service, ShadowService
from berth.kube.watch.scope import Scope
from berth.operations.waiting import first_of
from berth.web.access import Guard, is_loopback
from berth.web.page.routes import routes as page_routes
from berth.web.server import application, routes, serving, webhook_application
from berth.web.tls import Certificate
from berth.web.yunikorn.routes import routes as yunikorn_routes

log = logging.getLogger(__name__)


@click.command("scheduler")
@flags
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


def _configuration(client: Client, access: Access, named: str | None) -> Configuration:
    own = access.namespace if access.in_cluster else ""
    configuration = Configuration(client, named or own or "yunikorn", optional=named is None)
    QUEUE_FILE_BAD.set_function(lambda: configuration.problem is not None)
    return configuration


def _service(
    client: Client, options: Options, devices: DeviceConfig, configuration: Configuration
) -> Service:
    names, namespaces = frozenset(options.names), options.namespaces or frozenset()
    scope = Scope(
        names,
        namespaces,
        options.node_selector,
        options.reach,
        devices,
        configuration,
        options.volcano_config,
    )
    if options.shadow:
        return ShadowService(client, scope, options.policy)
    duration = options.lease_duration
    lease = Lease(
        client, options.lease_namespace, options.lease_name, duration=duration, retry=duration / 10
    )
    scheduler_options = SchedulerOptions(
        options.policy,
        options.preemption,
        options.autoscaler,
        options.beside_volcano,
        options.reserve_after,
        CompactionSettings(
            options.compaction, options.moves_per_job, options.moves_per_hour, options.empty_below
        ),
    )
    return Candidate(client, lease, scope, scheduler_options)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop calls it fatal when TLS data arrives just as its request gives up. It is harmless."""
    if "transport" in context and "the handler is closed" in str(context.get("exception")):
        log.debug("a connection was closed with data unread")
    else:
        loop.default_exception_handler(context)


async def _listen(
    stack: AsyncExitStack, app: web.Application, named: Address | None, tls: Certificate | None
) -> str:
    host, port = named or USUAL_ADDRESS
    server = serving(app, host, port, or_any_port=not named, tls=tls.context if tls else None)
    try:
        return str(await stack.enter_async_context(server))
    except OSError as error:
        terminal.fail(f"cannot listen on {host}:{port}: {error.strerror}")


async def serve(options: Options) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_report)
    access = find_access(options.kubeconfig, options.context)
    host = (options.listen or USUAL_ADDRESS).host
    async with AsyncExitStack() as stack:
        client = Client(access, write_timeout=options.lease_duration / 3)
        devices = DeviceConfig(client, options.hami_config)
        await stack.enter_async_context(client)
        configuration = _configuration(client, access, options.config_namespace)
        service, reach = _service(client, options, devices, configuration), options.reach
        reviewer = reach and Reviewer(client, reach, configuration, devices)
        if reviewer and options.webhook_tls:
            app = webhook_application(reviewer.review, reviewer.unready)
            url = await _listen(stack, app, options.webhook_listen, options.webhook_tls)
            log.info("serving the webhook", extra={"url": url})

        def unready() -> str | None:
            return (reviewer and reviewer.unready()) or service.unready()

        table = routes(unready, REGISTRY, service.reports, service.series)
        table += yunikorn_routes(service, configuration)
        guard = Guard(host, options.token_file)
        table += page_routes(lambda _: begin_drawing(service), guard.admit)
        app = application(table, host, options.token_file)
        url = await _listen(stack, app, options.listen, options.tls)
        if options.token_file and not (options.tls or is_loopback(host)):
            log.warning("the token crosses the network unencrypted; give --tls")
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        log.info("listening", extra={"url": url})
        # These run in every replica, whether or not it leads.
        watches = (each.run() for each in (configuration, reviewer) if each)
        await first_of(service.run(stop), *watches)
