"""The admission webhook's part of `berth scheduler`."""

import logging
from contextlib import AsyncExitStack

from berth.cli.common import terminal
from berth.kube.admission import Reviewer
from berth.web.server import serving, webhook_application
from berth.web.tls import Certificate

log = logging.getLogger(__name__)


async def serve_webhook(
    stack: AsyncExitStack, reviewer: Reviewer, host: str, port: int, certificate: Certificate
) -> None:
    app = webhook_application(reviewer.review, reviewer.unready)
    try:
        url = await stack.enter_async_context(serving(app, host, port, tls=certificate.context))
    except OSError as error:
        terminal.fail(f"cannot listen on {host}:{port}: {error.strerror}")
    log.info("serving the webhook", extra={"url": str(url)})
