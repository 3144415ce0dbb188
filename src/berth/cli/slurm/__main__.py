"""`python -m berth.cli.slurm COMMAND ...`, which the shims call."""

import importlib
import sys

from berth.cli import failures_exit

with failures_exit():
    importlib.import_module(f"berth.cli.slurm.{sys.argv[1]}").main(sys.argv[2:])
