import json

from tests.support.command import EXAMPLE, run
from tests.support.objects import node, pod

EMBEDDER = """\
 and 3 more of Deployment/embedder: fits 1 of 4 nodes: l4-1
  3 nodes  NodeAffinity  needs a node with nvidia.com/gpu.product=L4
"""


def test_pods_with_one_answer_are_told_of_once():
    assert run("explain", EXAMPLE, "--pod", "embedder").stdout.endswith(EMBEDDER)


def test_json_has_the_assumed_fields():
    job, _ = json.loads(run("explain", EXAMPLE, "--pod=Job/pretrain", "-ojson").stdout)["pods"]
    assert (job["namespace"], job["name"]) == ("training", "pretrain-0")
    assert job["fits"] == []
    assert [list(reason) for reason in job["reasons"]] == [["code", "message", "nodes"]] * 6


def test_a_pod_that_may_preempt_is_not_told_to_wait_for_its_victims_to_end():
    assert "Starts:" not in run("explain", EXAMPLE, "--pod=pretrain").stdout


def test_long_lists_are_cut_but_show_what_fits_nowhere():
    objects = [*map(node, "abcdefgh"), *(pod(f"p{n}") for n in range(59)), pod("large", cpu="9")]
    short, whole = (run("explain", "-", *flags, given=objects).stdout for flags in ([], ["--all"]))
    assert short.startswith(
        "60 unbound pods, of which 59 would fit alone.\n\ndefault/large: fits no"
    )
    assert "10 more pods; --all shows them" in short
    assert (short.count("e, f and 2 more\n"), whole.count("e, f, g, h\n")) == (49, 59)
