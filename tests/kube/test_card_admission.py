"""The webhook's rules for cards, on what it follows in a real cluster."""

import asyncio
import json

from berth.formats.webhook.policy import Reach
from berth.formats.webhook.review import read_request
from berth.kube.admission import Reviewer
from berth.kube.api import Client, find_access
from berth.kube.configuration import DeviceConfig
from tests.support.control_plane import path_of
from tests.support.processes import until
from tests.support.share_cluster import placed_by_hami
from tests.support.shares import gpu, quota, share_pod


async def test_a_pod_is_refused_while_others_hold_its_namespaces_quota(cluster):
    old = placed_by_hami("old", "a,NVIDIA,3000,0:;", labels={"hami.io/vgpu-node": "n1"})
    cluster.api.create(old)
    cluster.api.create(quota(gpumem=4000))
    request = {"uid": "1", "kind": {"kind": "Pod"}, "userInfo": {}, "namespace": "default"}
    request["object"] = share_pod("new", gpu(2000))
    asked = read_request(json.dumps({"request": request}).encode())

    async with Client(find_access(str(cluster.kubeconfig), None)) as client:
        reviewer = Reviewer(
            client, Reach(cards=True, authenticated=True), None, DeviceConfig(client)
        )
        following = asyncio.create_task(reviewer.run())

        async def says(words):
            response = (await reviewer.review(asked, mutating=True))["response"]
            return words in response.get("status", {"message": "allowed"})["message"]

        await until(lambda: says("ResourceQuota has 1,000 left"))
        cluster.api.delete(path_of(old))
        await until(lambda: says("allowed"))
        following.cancel()
        await asyncio.wait([following])
