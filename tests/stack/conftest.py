import pytest

from tests.kube.scheduler.conftest import start  # noqa: F401
from tests.support.stack import Stack


@pytest.fixture
def stack(cluster, tmp_path):
    with Stack(cluster, tmp_path) as running:
        yield running
    for program in running.programs:
        print(program.log.name, program.log.read_text()[-3000:])
