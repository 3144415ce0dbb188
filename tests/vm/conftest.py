"""`make test-vm` runs the files named `check_*`, each on a machine of its own, and in order.

With `TEST_CGROUPS=1` it boots with version 1 of cgroups.
"""

import os

import pytest

from tests.vm.guest import Guest


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("vm"), int(os.environ.get("TEST_CGROUPS", 2))) as running:
        yield running
