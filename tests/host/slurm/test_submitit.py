"""The real submitit, unchanged, through the shims."""

import sys

PROGRAM = """
import os, time, submitit

class Training(submitit.helpers.Checkpointable):
    epoch = 0

    def __call__(self):
        self.epoch += 1
        if self.epoch == 1:
            time.sleep(50)
        return self.epoch, os.environ["SLURM_RESTART_COUNT"]

executor = submitit.AutoExecutor(folder="submitit")
executor.update_parameters(timeout_min=1, mem_gb=0.25, slurm_signal_delay_s=50)
assert executor.cluster == "slurm"
training = executor.submit(Training())
sweep = executor.map_array(pow, [2, 3, 4], [2, 2, 2])
print([job.result() for job in sweep], training.result())
while (state := sweep[0].watcher.get_state(sweep[0].job_id, mode="force")) == "RUNNING":
    pass
print(state, "timed-out" in training.stderr())
"""


def test_a_sweep_runs_and_a_job_that_checkpoints_at_its_limit_is_requeued(station, lab):
    (station.folder / "sweep.py").write_text(PROGRAM)
    assert lab(f"{sys.executable} sweep.py") == "[4, 9, 16] (2, '1')\nCOMPLETED True\n"
