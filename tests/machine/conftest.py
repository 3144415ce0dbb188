import ctypes

import pynvml
import pytest

from berth.machine.nvml import Nvml
from tests.support import fake_nvml


class Driver:
    """NVIDIA's real binding over the stand-in library, in this process."""

    def __init__(self, folder):
        self.file, self.nvml = folder / "gpus", Nvml(folder)

    def read(self, *cards):
        fake_nvml.write(self.file, cards)
        return self.nvml.read()


@pytest.fixture
def driver(monkeypatch, tmp_path):
    found = Driver(tmp_path)
    monkeypatch.setenv("FAKE_GPUS", str(found.file))
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(fake_nvml.libraries() / "libnvidia-ml.so.1"))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    yield found
    found.nvml.close()
