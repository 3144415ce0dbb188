"""The test driver shares Berth's declarations. Here the specification's numbers are spelt out."""

import tempfile
from pathlib import Path

import grpc
import pytest

from berth.machine.csi import Capabilities, CsiError, Disk, Driver
from tests.support.rig.peers import field, serving

DISK = Disk("v", {"c": "d"}, "xfs", ["ro"])
USE = field(2, field(1, "xfs") + field(2, "ro")) + field(3, field(1, 7))
VOLUME = field(1, "v")
CONTEXT, ATTACHMENT = field(1, "c") + field(2, "d"), field(1, "a") + field(2, "b")


def supporting(*types):
    return b"".join(field(1, field(1, field(1, each))) for each in types)


REPLIES = {
    "GetPluginInfo": field(1, "test.example.com"),
    "Probe": field(1, field(1, 1)),
    "GetPluginCapabilities": supporting(1),
    "ControllerGetCapabilities": supporting(1, 2),
    "NodeGetCapabilities": supporting(1, 5),
    "NodeGetInfo": field(1, "n") + field(2, 3),
    "CreateVolume": field(1, field(1, 9) + field(2, "v") + field(3, CONTEXT)),
    "ControllerPublishVolume": field(1, ATTACHMENT),
}
REQUESTS = {
    "CreateVolume": field(1, "x") + field(2, field(1, 9)) + field(3, USE) + field(4, CONTEXT),
    "ControllerPublishVolume": VOLUME + field(2, "n") + field(3, USE) + field(6, CONTEXT),
    "NodeStageVolume": b"".join(
        [VOLUME, field(2, ATTACHMENT), field(3, "/s"), field(4, USE), field(6, CONTEXT)]
    ),
    "NodePublishVolume": b"".join(
        [VOLUME, *map(field, (2, 3, 4, 5, 8), (ATTACHMENT, "/s", "/t", USE, CONTEXT))]
    ),
    "NodeUnpublishVolume": VOLUME + field(2, "/t"),
    "NodeUnstageVolume": VOLUME + field(2, "/s"),
    "ControllerUnpublishVolume": VOLUME + field(2, "n"),
    "DeleteVolume": VOLUME,
}


@pytest.fixture
async def connected():
    replies, requests = dict(REPLIES), {}

    def handler(call):
        def answer(request, _):
            requests[call] = request
            return replies.get(call, b"")

        return grpc.unary_unary_rpc_method_handler(answer)

    calls = {call: handler(call) for call in REPLIES | REQUESTS}
    services = {f"csi.v1.{name}": calls for name in ("Identity", "Controller", "Node")}
    with tempfile.TemporaryDirectory() as folder, serving(f"{folder}/s", services):
        driver = Driver(f"{folder}/s", 30)
        yield driver, replies, requests
        await driver.close()


async def test_a_volume_from_creation_to_deletion(connected):
    driver, _, requests = connected
    assert await driver.capabilities() == Capabilities("n", True, True, True, 7, 3)
    assert await driver.create("x", 9, {"c": "d"}, DISK._replace(handle="", context={})) == DISK
    attachment = await driver.attach(DISK)
    await driver.stage(DISK, attachment, Path("/s"))
    await driver.publish(DISK, attachment, Path("/s"), Path("/t"))
    await driver.unpublish(DISK, Path("/t"))
    await driver.unstage(DISK, Path("/s"))
    await driver.detach(DISK)
    await driver.delete(DISK)
    assert {call: sent for call, sent in requests.items() if sent} == REQUESTS


@pytest.mark.parametrize(
    ("call", "reply", "cause"),
    [
        ("Probe", field(1, b""), "not ready"),
        ("NodeGetInfo", field(1, b"\xff"), "cannot be read"),
        ("CreateVolume", b"", "cannot be read"),
        ("CreateVolume", REPLIES["CreateVolume"][:-1], "cannot be read"),
    ],
)
async def test_a_bad_reply_is_an_error_that_names_its_call(connected, call, reply, cause):
    driver, replies, _ = connected
    replies[call] = reply
    with pytest.raises(CsiError, match=f"{call}: .*{cause}"):
        await driver.create("x", 9, {}, DISK)
