"""The page's files, joined into one document that may run its own script and nothing else."""

import base64
import gzip
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from string import Template

import msgspec

from berth.model.steps import finish
from berth.picture.drawing import Drawing
from berth.picture.values import Picture

STYLES = ("theme.css", "frame.css", "map.css", "lists.css")
SCRIPTS = (
    "dom.js",
    "format.js",
    "model.js",
    "address.js",
    "colours.js",
    "widgets.js",
    "sources.js",
    "map.js",
    "network.js",
    "queues.js",
    "why.js",
    "jobs.js",
    "changes.js",
    "operations.js",
    "plots.js",
    "story.js",
    "details.js",
    "keys.js",
    "app.js",
)
"""They share one scope, and a script may use at once only what those before it define."""

_START = re.compile(
    rb"<!doctype html>\s*<html[^<]*<head>\s*(?:<meta [^<]*)*?"
    rb"<meta [^<]*require-trusted-types-for[^<]*(?:<meta [^<]*)*<title>Berth</title>"
)


def _read(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


@cache
def _joined(names: Iterable[str]) -> str:
    return "\n".join(map(_read, names))


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def policy(*, live: bool) -> str:
    """Trusted types make the browser refuse every way of turning a string into markup."""
    rules = (
        "default-src 'none'",
        f"script-src {_source(_joined(SCRIPTS))}",
        f"style-src {_source(_joined(STYLES))}",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
        *(["connect-src 'self'"] if live else []),
    )
    return "; ".join(rules)


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # The name of a file need not be text.
        return json.dumps(msgspec.to_builtins(value)).encode()


def _document(data: str, *, live: bool) -> bytes:
    parts = {"style": _joined(STYLES), "script": _joined(SCRIPTS), "data": data}
    return Template(_read("page.html")).substitute(parts, policy=policy(live=live)).encode()


@cache
def shell() -> bytes:
    """It holds no data, and asks its server for it."""
    return _document("", live=True)


def is_page(blocks: Iterator[bytes]) -> bool:
    """Whether a file is a page of any version of Berth."""
    return _START.match(next(blocks, b"")) is not None


def standalone(subject: Drawing | Picture) -> bytes:
    """The details are many and alike, and are unpacked only once one is opened."""
    drawn, details_by_job = subject, {}
    if isinstance(subject, Drawing):
        drawn, jobs = finish(subject.draw()), finish(subject.jobs())
        details_by_job = {"/".join(job): finish(subject.job_details(job)) for job in jobs}
    picture = encode(drawn).decode().replace("<", "\\u003c")
    packed = base64.b64encode(gzip.compress(encode(details_by_job), 4, mtime=0)).decode()
    return _document(
        f'<script type="application/json" id="picture">{picture}</script>\n'
        f'<script type="text/plain" id="job-details">{packed}</script>',
        live=False,
    )
