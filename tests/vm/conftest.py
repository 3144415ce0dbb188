"""`make test-vm` runs the files named `check_*`, each on a machine of its own, and in order."""

import pytest

from tests.vm.guest import Guest


@pytest.fixture(scope="module")
def guest(request, tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("vm"), getattr(request, "param", 2)) as running:
        yield running
