"""Which devices a pod gets, and what it is told if it gets none."""

import pytest

import berth
from berth.fit.claims.search import SPARE_STEPS
from tests.support import claims as c
from tests.support.hard_claims import hard_cases, mig_slices, one_pod, profile, tight_packing


def planned(supply, *requests, **more):
    supply = supply if "kind" in supply[0] else [c.resource_slice(supply)]
    [pod] = berth.plan(one_pod(supply, [c.claim("c", *requests, **more)])).pods
    return pod


def names(pod):
    return [device["device"] for device in pod.devices]


def models(*values):
    return [c.device(f"gpu-{n}", {"model": value}) for n, value in enumerate(values)]


def model(value):
    return c.attribute(f'model == "{value}"')


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("name", hard_cases(1))
def test_a_hard_case_takes_about_one_step_for_each_device(name, scale):
    fits, objects = hard_cases(scale)[name]
    plan = berth.plan(objects)
    assert plan.pods[0].state == ("placed" if fits else "waiting")
    assert plan.stats.search_steps <= 40 * scale


@pytest.mark.parametrize("fits", [True, False])
def test_the_solver_decides_what_counting_cannot(fits):
    plan = berth.plan(one_pod(*tight_packing(fits)))
    assert plan.pods[0].state == ("placed" if fits else "waiting")
    assert plan.stats.search_steps > SPARE_STEPS


class TestWhereKubernetesHasErred:
    def test_eleven_of_ten_is_refused_by_counting(self):
        plan = berth.plan(
            one_pod([c.resource_slice(c.gpus(10))], [c.claim("c", c.request("r", 11))])
        )
        assert plan.pods[0].reasons[0].message == "request r needs 11 devices; only 10 match"
        assert plan.stats.search_steps == 2

    @pytest.mark.parametrize(
        ("first", "present"),
        [("all", ["L4", "L4"]), (1, ["L4", "L4"]), (2, ["L4", "L4", "H100"])],
    )
    def test_a_later_choice_of_all_is_met_in_full_and_unmixed(self, first, present):
        options = {"big": c.option(first, model("H100")), "small": c.option("all", model("L4"))}
        pod = planned(models(*present), c.first_available("gpu", **options))
        given = [(device["request"], device["device"]) for device in pod.devices]
        assert given == [("gpu/small", "gpu-0"), ("gpu/small", "gpu-1")]

    def test_a_full_shared_device_does_not_block_its_neighbour(self):
        cards = c.resource_slice([c.shareable("gpu-0", "80Gi"), c.shareable("gpu-1", "80Gi")])
        full = c.held("full", "gpu-0", shareID="s", consumedCapacity={"memory": "80Gi"})
        pod = planned([cards, full], c.share("a", "30Gi"), c.share("b", "30Gi"))
        assert names(pod) == ["gpu-1", "gpu-1"]
        assert pod.devices[0]["consumedCapacity"] == {"memory": "30Gi"}

    def test_one_request_needs_different_devices_even_if_they_are_shared(self):
        pod = planned([c.shareable("gpu-0", "80Gi")], c.share("r", "1Gi", count=2))
        assert pod.state == "waiting"

    @pytest.mark.parametrize("counts", [[3], [1, 1, 1], [2, 1]])
    def test_distinct_values_are_compared_across_all_devices(self, counts):
        devices = [c.device(f"gpu-{n}", {"rack": rack}) for n, rack in enumerate([0, 1, 0])]
        requests = [c.request(f"r{n}", count) for n, count in enumerate(counts)]
        [reason] = planned(devices, *requests, constraints=[c.different("rack")]).reasons
        assert reason.message.endswith("3 devices that differ in gpu.example.com/rack; only 2 can")

    def test_a_held_partition_that_is_no_longer_listed_keeps_its_counter(self):
        halves = [c.partition(name, "gpu", memory=1) for name in ("a", "b")]
        counters = [c.counter_set("gpu", memory=1)]
        bench = c.ClaimBench(c.machine(), c.device_class(), c.claim("one"), c.claim("two"))
        published = c.resource_slice(halves, sharedCounters=counters)
        assert bench.given(published, c.claimant("first", "one")) == {"first": ["a"]}
        without = c.resource_slice(halves[1:], generation=2, sharedCounters=counters)
        assert bench.given(without, c.claimant("p", "two")) == {}
        assert "no longer listed" in bench.refusal().message


ROOTS = [c.device(f"gpu-{n}", {c.PCIE_ROOT: f"pci{n // 2}", "numaNode": n // 4}) for n in range(8)]


@pytest.mark.parametrize(
    ("taken", "count", "expected"),
    [
        (["gpu-4"], 1, ["gpu-5"]),
        (["gpu-4"], 2, ["gpu-6", "gpu-7"]),
        (["gpu-0"], 4, ["gpu-4", "gpu-5", "gpu-6", "gpu-7"]),
        (["gpu-0", "gpu-1", "gpu-6"], 1, ["gpu-7"]),
        (["gpu-0", "gpu-2"], 2, ["gpu-4", "gpu-5"]),
        (["gpu-0", "gpu-2", "gpu-4", "gpu-6"], 2, ["gpu-1", "gpu-3"]),
    ],
)
def test_whole_pcie_and_numa_groups_are_kept_free(taken, count, expected):
    supply = [c.resource_slice(ROOTS), c.held("other", *taken)]
    assert names(planned(supply, c.request("r", count))) == expected


@pytest.mark.parametrize(
    ("taken", "wanted", "expected"),
    [
        ([], profile("1g"), ["gpu-0-1g-6"]),
        ([], profile("3g"), ["gpu-0-3g-4"]),
        (["gpu-1-1g-6"], profile("2g"), ["gpu-1-2g-4"]),
        ([], profile("1g", 3), ["gpu-0-1g-4", "gpu-0-1g-5", "gpu-0-1g-6"]),
    ],
)
def test_large_partitions_are_kept_free(taken, wanted, expected):
    others = [c.held("other", *taken)] if taken else []
    assert names(planned([*mig_slices(2), *others], wanted)) == expected


def test_shares_fill_the_fullest_device_first():
    cards = c.resource_slice([c.shareable(f"gpu-{n}", "80Gi") for n in range(3)])
    others = [
        c.held(name, name, shareID="s", consumedCapacity={"memory": used})
        for name, used in (("gpu-1", "10Gi"), ("gpu-2", "50Gi"))
    ]
    assert names(planned([cards, *others], c.share("r", "30Gi"))) == ["gpu-2"]


TAINT = {"key": "ecc", "value": "bad", "effect": "NoSchedule"}
REFUSALS = [
    (
        models(*"aaaabbbb", "c"),
        [c.request("a", 5, c.attribute('model != "c"')), c.request("b", 4, model("b"))],
        "OutOfDevices",
        "requests a and b need 9 devices; only 8 match either",
    ),
    (
        [c.resource_slice(c.gpus(4)), c.held("other", "gpu-0", "gpu-1")],
        [c.request("r", 3)],
        "OutOfDevices",
        "request r needs 3 devices; only 2 of the 4 that match are free",
    ),
    (
        models("a"),
        [c.first_available("r", x=c.option(2), y=c.option(1, model("b")))],
        "OutOfDevices",
        "request r/x needs 2 devices; only 1 matches; or else request r/y needs 1 device; "
        "none matches",
    ),
    (
        list(mig_slices(2)),
        [profile("3g", 3), profile("2g", 3)],
        "OutOfDevices",
        "requests of-3g and of-2g need 15 of the shared counter compute; only 14 is left",
    ),
    (
        c.gpus(2, taints=[TAINT]),
        [c.request()],
        "DeviceTaint",
        "request r needs 1 device; none matches "
        "(2 others have a taint that is not tolerated, such as ecc=bad:NoSchedule)",
    ),
    (
        c.gpus(1, bindingConditions=["Attached"]),
        [c.request()],
        "DeviceBindingConditions",
        "request r needs 1 device; none matches "
        "(1 other has binding conditions, which Berth does not support)",
    ),
    (
        [c.resource_slice(c.gpus(1), name=name, of=2) for name in "ab"],
        [c.request()],
        "DevicePoolInvalid",
        "request r needs 1 device; none matches "
        "(pool gpu.example.com/n1 is unusable, as it lists gpu-0 twice)",
    ),
    (
        [c.partition("half", "misspelt", memory=1)],
        [c.request()],
        "DevicePoolInvalid",
        "request r needs 1 device; none matches "
        "(1 other has a counter that its pool does not publish)",
    ),
    (
        c.gpus(1),
        [c.request(of="tpu")],
        "DeviceClassMissing",
        'the claim "c" needs the device class "tpu", which does not exist',
    ),
]


@pytest.mark.parametrize(("supply", "requests", "code", "message"), REFUSALS)
def test_a_refusal_names_the_conflict(supply, requests, code, message):
    pod = planned(supply, *requests)
    state = "undecided" if code == "DeviceBindingConditions" else "waiting"
    assert (pod.state, pod.reasons[0].code, pod.reasons[0].message) == (state, code, message)


@pytest.mark.parametrize(
    ("requests", "code"),
    [
        ([c.request("r", 33)], "ClaimTooLarge"),
        ([c.request("a", 20), c.request("b", 13)], "ClaimTooLarge"),
        ([c.request("r", 1, "device.driver ==")], "DeviceSelectorInvalid"),
    ],
)
def test_a_claim_that_no_cluster_could_meet_is_rejected(requests, code):
    pod = planned(c.gpus(40), *requests)
    assert (pod.state, pod.reasons[0].code) == ("rejected", code)


def test_all_is_refused_beyond_the_limit_of_a_claim():
    [reason] = planned(c.gpus(33), c.request("r", "all")).reasons
    assert reason.message == "request r needs 33 devices; a claim can hold only 32"


@pytest.mark.parametrize("step", [1, -1])
def test_a_selectors_error_does_not_depend_on_the_order_of_listing(step):
    devices = [c.device("bare-1"), *models("a"), c.device("bare-2")][::step]
    assert names(planned(devices, c.request("r", 1, model("a")))) == ["gpu-0"]
    for count in (2, "all"):
        [reason] = planned(devices, c.request("r", count, model("a"))).reasons
        assert reason.code == "DeviceSelectorError"
        assert f"`{model('a')}` fails on device gpu.example.com/n1/bare-1" in reason.message


def test_an_incomplete_pool_refuses_all_only_on_the_nodes_that_reach_it():
    supply = [c.machine("n2"), c.resource_slice(c.gpus(2), of=2), c.resource_slice(c.gpus(2), "n2")]
    [pod] = berth.explain(one_pod(supply, [c.claim("c", c.request("r", "all"))])).pods
    assert pod.fits == ("n2",)
    assert [(reason.code, reason.nodes) for reason in pod.reasons] == [("DevicePoolIncomplete", 1)]


class TestATaintRuleThatDoesNotCompile:
    BROKEN = "format.dns1123Label().validate(device.driver).hasValue()"

    def planned(self, request, *expressions, **scope):
        selectors = [{"cel": {"expression": each}} for each in expressions]
        rule = {
            "apiVersion": "resource.k8s.io/v1alpha3",
            "kind": "DeviceTaintRule",
            "metadata": {"name": "repair"},
            "spec": {
                "deviceSelector": {"selectors": selectors, **scope},
                "taint": {"key": "broken", "effect": "NoSchedule"},
            },
        }
        odd = c.device_class("odd", selectors=[{"cel": {"expression": self.BROKEN}}])
        supply = [c.resource_slice(models("a", "b")), rule, odd]
        plan = berth.plan(one_pod(supply, [c.claim("c", request)]))
        assert ['DeviceTaintRule "repair"' in each for each in plan.warnings] == [True]
        return plan.pods[0]

    @pytest.mark.parametrize("rule", [([BROKEN], {}), ([], {"deviceClassName": "odd"})])
    def test_it_taints_all_that_it_might_match_and_is_named(self, rule):
        [reason] = self.planned(c.request(), *rule[0], **rule[1]).reasons
        assert reason.code == "DeviceTaintRuleInvalid"
        assert 'DeviceTaintRule "repair"' in reason.message
        assert "Kubernetes' format library" in reason.message

    def test_the_rest_of_the_rule_still_narrows_it(self):
        assert names(self.planned(c.request(), self.BROKEN, device="gpu-0")) == ["gpu-1"]
        assert names(self.planned(c.request(), self.BROKEN, model("a"))) == ["gpu-1"]

    def test_its_taint_can_be_tolerated(self):
        request = c.request(tolerations=[{"key": "broken", "operator": "Exists"}])
        assert names(self.planned(request, self.BROKEN)) == ["gpu-0"]
