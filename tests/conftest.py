"""Fixtures for tests that need a real API server, which starts on first use, and CI's skip rule."""

import gc
import signal

import pytest

_EXCUSES = ("kernel feature:", "GPU:", "fetched peer:")


def pytest_addoption(parser):
    explanation = f"fail on a skip, unless its reason starts with one of {_EXCUSES}"
    parser.addoption("--strict-skips", action="store_true", help=explanation)


def pytest_configure():
    # A background job ignores these, and so would the commands that tests send them to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ignored in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(ignored, signal.SIG_DFL)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """When tests run in parallel, those that need the same control plane share one worker."""
    for item in items:
        if "control_plane" in item.fixturenames:
            is_own = hasattr(item.module, "control_plane")
            item.add_marker(
                pytest.mark.xdist_group(f"{'own' if is_own else 'usual'}-control-plane")
            )


def pytest_collection_finish():
    gc.set_threshold(20_000)  # Planning makes little garbage, and the collected tests are many.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--strict-skips"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(_EXCUSES):
            report.outcome, report.longrepr = "failed", f"skipped without an excuse: {reason}"
    return report


@pytest.fixture
def without_fixes(monkeypatch):
    """For tests of many plans' placements alone: proving fixes is most of a small plan's time."""
    monkeypatch.setattr("berth.offline.planning.PLAN_BUDGET", (0, 0))
    monkeypatch.setattr("berth.offline.explaining.EXPLAIN_BUDGET", (0, 0))


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    from tests.support.control_plane import ControlPlane

    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as running:
        yield running


@pytest.fixture
def cluster(control_plane):
    """The control plane, with nothing in it but what Kubernetes itself creates."""
    yield control_plane
    control_plane.reset()


@pytest.fixture
def proxy(cluster):
    from tests.support.proxy import Proxy

    with Proxy(cluster) as running:
        yield running
