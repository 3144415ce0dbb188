"""Random claims: the verdict and the choices equal the judge's, and it accepts each allocation."""

from collections import Counter

from berth.engine.core import Engine
from berth.engine.messages import NodeSeen, ObjectSeen, Placed, PodSeen
from berth.fit.claims import answers
from berth.fit.solver_jobs import UNDECIDED
from berth.formats.files.manifests import load
from tests.support.claim_judge import Judge
from tests.support.random_claims import RandomClaims


def decide(objects):
    loaded, engine = load(objects), Engine()
    [pod] = loaded.pods(loaded.nodes)
    for event in (
        *map(NodeSeen, loaded.nodes),
        *map(ObjectSeen, loaded.cluster_objects),
        PodSeen(pod),
    ):
        engine.handle(event, 0)
    [decision] = engine.decide(0)
    return decision


def plain(result):
    share = None if result.share is None else {k: n // 1000 for k, n in result.share.items()}
    return result.request, tuple(result.device), result.admin, share


def agrees(seed):
    """Returns whether the claims could be allocated."""
    case = RandomClaims(seed)
    judge, decision = Judge(case.objects, case.names), decide(case.objects)
    expected = judge.earliest_choices()
    if not isinstance(decision, Placed):
        assert expected is None, f"seed {seed}: {decision.reasons}"
        assert decision.reasons[0].refusal != UNDECIDED, f"seed {seed}"
        return False
    [grant] = decision.allotments
    given = {each.entry: list(map(plain, each.allocation.results)) for each in grant.claims}
    chosen = {(claim, result[0]): None for claim, results in given.items() for result in results}
    assert list(chosen) == expected, f"seed {seed}"
    judge.validate(given)
    return True


def test_the_search_agrees():
    verdicts = Counter(map(agrees, range(1000)))
    assert min(verdicts[True], verdicts[False]) > 250


def test_the_solver_alone_agrees(monkeypatch):
    monkeypatch.setattr(answers.Search, "screen", lambda _: None)
    monkeypatch.setattr(answers.Search, "solve", lambda _: None)
    verdicts = Counter(map(agrees, range(10_000, 10_400)))
    assert min(verdicts[True], verdicts[False]) > 100
