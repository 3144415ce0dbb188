"""Admission reviews."""

import asyncio
import json

import aiohttp

from benchmarks.limits.cases import MIB, Case
from benchmarks.limits.pods import crowded
from berth.formats.webhook import review
from berth.formats.webhook.policy import Policy, Reach
from berth.web.server import serving, webhook_application


async def reviewed(request, mutating):
    return review.review(request, Policy("default", Reach(cards=True)), mutating=mutating)


async def post(path):
    async with (
        serving(webhook_application(reviewed, lambda: None), "127.0.0.1", 0) as url,
        aiohttp.ClientSession() as session,
    ):
        with path.open("rb") as body:
            async with session.post(url / "mutate", data=body) as reply:
                return f"status {reply.status}: {await reply.text():.200}"


def answer(path):
    return asyncio.run(post(path))


def review_of(pod):
    request = {"uid": "1", "kind": {"kind": "Pod"}, "userInfo": {}, "object": pod}
    return json.dumps({"request": request})


def full_of_containers(size):
    return review_of(crowded(size // 140)).ljust(size)


LIMITS = [
    Case(
        "review, padded",
        8 * MIB,
        lambda n: review_of(crowded(1)).ljust(n),
        answer,
        "status 413",
        works='"allowed":true',
    ),
    Case(
        "review, of containers",
        8 * MIB,
        full_of_containers,
        answer,
        "status 413",
        works="status 200",
        slow=True,
    ),
]

GROWTH = [
    Case("a review's containers", 1000, lambda n: review_of(crowded(n)), answer),
]
