"""Slurm's commands, for one machine. `berth shims` gives them their own names."""
