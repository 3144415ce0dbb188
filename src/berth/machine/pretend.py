"""Cards that do not exist, for trying the queue on a machine without any."""

from collections.abc import Sequence

from berth.machine.gpus import Gpu, Reading

VARIABLE = "BERTH_PRETEND_GPUS"


class PretendGpus:
    """Takes NVML's place. Nothing is known of what runs on its cards."""

    def __init__(self, sizes: Sequence[int]) -> None:
        """In MiB."""
        self._gpus = tuple(
            Gpu(f"GPU-pretend-{place}", place, "Pretend GPU", size, processes=None)
            for place, size in enumerate(sizes)
        )

    def read(self) -> Reading:
        return Reading(f"pretended, by {VARIABLE}; real cards are ignored", self._gpus)

    def close(self) -> None:
        pass
