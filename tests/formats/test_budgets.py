import pytest

from berth.formats.errors import InputError
from tests.support.manifests import loaded_from, marked_pod, workload

WEB = {"matchLabels": {"app": "web"}}
PODS = [
    *(marked_pod(f"web-{index}", {"app": "web"}, nodeName="n1") for index in range(4)),
    marked_pod("web-waiting", {"app": "web"}),
    marked_pod("other", {"app": "db"}, nodeName="n1"),
]


def allowed(metadata=None, status=None, **spec):
    written = workload("policy/v1", "PodDisruptionBudget", "b", metadata, status, **spec)
    [budget] = loaded_from(written, *PODS)[0].cluster_objects
    return budget.allowed


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"selector": WEB, "minAvailable": 3}, 1),
        ({"selector": WEB, "minAvailable": 9}, 0),
        ({"selector": WEB, "minAvailable": "50%"}, 1),
        ({"selector": WEB, "maxUnavailable": 3}, 2),
        ({"selector": WEB, "maxUnavailable": "30%"}, 1),
        ({"selector": WEB, "maxUnavailable": 0}, 0),
        ({"selector": {}, "minAvailable": 1}, 4),
        ({"minAvailable": 0}, 0),
    ],
)
@pytest.mark.parametrize("status", [None, {"disruptionsAllowed": 0, "expectedPods": 0}])
def test_without_a_status_the_inputs_pods_are_counted(spec, expected, status):
    assert allowed(status=status, **spec) == expected


@pytest.mark.parametrize(("observed", "expected"), [(2, 7), (1, 0)])
def test_a_status_is_believed_unless_it_lags(observed, expected):
    status = {"disruptionsAllowed": 7, "observedGeneration": observed}
    assert allowed({"generation": 2}, status, selector=WEB, minAvailable=9) == expected


def test_an_amount_is_a_number_or_a_percentage():
    with pytest.raises(InputError, match="minAvailable"):
        allowed(selector=WEB, minAvailable="half")
