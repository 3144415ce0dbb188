"""Slices, classes and claims as people and API servers write them."""

import pytest

import berth
from berth.formats.files.manifests import load
from tests.support import claims as c
from tests.support.manifests import loaded_from, manifest


def cluster_objects(*objects):
    return loaded_from(*objects)[0].cluster_objects


def test_the_betas_read_as_v1_does():
    card = c.shareable("gpu-0", "8Gi") | c.device("gpu-0", {"model": "a"})
    wanted = c.option(2, "true", adminAccess=True)
    current = [c.resource_slice([card]), c.claim("a", {"name": "r", "exactly": wanted})]
    second = [each | {"apiVersion": "resource.k8s.io/v1beta2"} for each in current]
    basic = {key: value for key, value in card.items() if key != "name"}
    first = [
        c.resource_slice([{"name": "gpu-0", "basic": basic}]),
        c.claim("a", {"name": "r", **wanted}),
    ]
    first = [each | {"apiVersion": "resource.k8s.io/v1beta1"} for each in first]
    assert cluster_objects(*first) == cluster_objects(*second) == cluster_objects(*current)
    assert not load(first).warnings


def many(count):
    return [f"x{number}" for number in range(count)]


def requests(count):
    return map(c.request, many(count))


def counters(*sizes):
    return [c.counter_set(f"s{n}", **dict.fromkeys(many(size), 1)) for n, size in enumerate(sizes)]


LIMITS = [
    (128, lambda n: c.resource_slice(c.gpus(n))),
    (32, lambda n: c.resource_slice([c.device("a", dict.fromkeys(many(n), 1))])),
    (32, lambda n: c.resource_slice(c.gpus(1), sharedCounters=counters(16, n - 16))),
    (32, lambda n: c.resource_slice([], sharedCounters=counters(32, n))),
    (32, lambda n: c.claim("a", *requests(n))),
    (32, lambda n: c.claim_template("a", *requests(n))),
    (32, lambda n: c.claim("a", constraints=[c.same("rack")] * n)),
    (8, lambda n: c.claim("a", c.first_available("r", **dict.fromkeys(many(n), c.option())))),
    (32, lambda n: c.claim("a", c.request(selectors=[{"cel": {"expression": "true"}}] * n))),
    (10240, lambda n: c.claim("a", c.request("r", 1, "true".ljust(n)))),
    (32, lambda n: c.held("a", *many(n))),
    (256, lambda n: c.held("a", "gpu-0", pods=many(n))),
]


@pytest.mark.parametrize(("limit", "make"), LIMITS)
def test_kubernetes_limits_hold_exactly(limit, make):
    assert len(cluster_objects(make(limit))) == 1
    with pytest.raises(berth.InputError, match=f"Kubernetes allows {limit:,}"):
        load([make(limit + 1)])


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (manifest(c.V1, "ResourceSlice"), "spec is missing"),
        (c.resource_slice([], None, pool="p"), "exactly one of nodeName, nodeSelector, allNodes"),
        (c.resource_slice(c.gpus(1) * 2), 'the name "gpu-0" is used twice'),
        (c.resource_slice([c.shareable("a", "80 GB")]), '"80 GB" is not a quantity'),
        (c.resource_slice([c.shareable("a", "-1")]), "-1 is negative"),
        (c.resource_slice([c.device("a", {"v": {"version": "1.2"}})]), "not a semantic version"),
        (c.resource_slice([c.device("a", {"v": {"text": "x"}})]), "exactly one of string, int"),
        (c.claim("a", {"name": "r"}), "exactly one of exactly, firstAvailable"),
        (c.claim("a", {"name": "r", "exactly": {"count": 1}}), "deviceClassName is missing"),
        (c.claim("a", c.request() | {"count": 2}), 'count belongs under "exactly"'),
        (c.claim("a", c.request() | {"allocationMode": "All"}), "allocationMode belongs under"),
        (c.claim("a", c.request() | {"adminAccess": True}), "adminAccess belongs under"),
        (c.claim("a", c.request() | {"capacity": {"requests": {"x": "1"}}}), "capacity belongs"),
        (c.claim("a", c.request("r", -1)), "-1 is negative"),
        (c.claim("a", c.request(allocationMode="All")), "count cannot be given"),
        (c.claim("a", c.request(allocationMode="all")), "is not one of ExactCount, All"),
        (c.claim("a", c.request(), c.request()), 'the name "r" is used twice'),
        (c.claim("a", constraints=[c.same("rack", "x")]), 'the claim has no request "x"'),
        (c.claim("a", constraints=[{"matchAttribute": "rack"}]), "needs its domain"),
        (c.claimant("p") | {"spec": {"resourceClaims": [{"name": "a"}]}}, "exactly one of"),
    ],
)
def test_what_an_api_server_would_reject_is_bad_input(written, cause):
    with pytest.raises(berth.InputError, match=cause):
        load([written])


def test_a_misspelt_field_is_warned_of():
    [warning] = load([c.claim("a", c.request(selector=[]))]).warnings
    assert 'did you mean "selectors"?' in warning


def test_a_stored_claim_from_a_newer_kubernetes_leaves_its_pod_undecided():
    newer = c.claim("a", c.request(allocationMode="AtLeast"))
    newer["metadata"]["resourceVersion"] = "1"
    [pod] = berth.plan(c.machine(), c.device_class(), newer, c.claimant("p", "a")).pods
    assert pod.state == "undecided"
    assert 'the allocation mode "AtLeast"' in pod.reasons[0].message
