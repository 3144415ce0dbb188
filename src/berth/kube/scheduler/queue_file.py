"""Telling the cluster of a queue file that cannot be used. Every replica does, leader or not."""

import asyncio
import logging

from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES
from berth.kube.api import PROTOBUF, ApiError, Client
from berth.kube.configuration import Configuration
from berth.kube.write.events import event_about

log = logging.getLogger(__name__)


async def report_problems(client: Client, configuration: Configuration, instance: str) -> None:
    """Run until cancelled, with one event for each new problem."""
    namespace, read = configuration.namespace, asyncio.Event()
    configuration.listeners.add(read.set)
    regarding = {"kind": "ConfigMap", "namespace": namespace, "name": CONFIG_MAP_NAMES[-1]}
    said = None
    while True:
        earlier, said = said, configuration.problem
        if said and said != earlier:
            path, event = event_about(
                regarding, "berth", instance, "Warning", "QueueFileNotUsed", "Reading", said
            )
            try:
                await client.write("POST", path, event, content_type=PROTOBUF)
            except ApiError as error:
                log.warning("cannot write an event: %s", error)
        await read.wait()
        read.clear()
