"""Where `#SBATCH` lines are looked for in a command. A quick `berth run` loads this."""

HEAD_BYTES = 1 << 18
WRAPPERS = ("env", "nice", "ionice", "time", "timeout", "nohup", "stdbuf", "taskset", "numactl")
