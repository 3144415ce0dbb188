"""What a user of Slurm writes: batch scripts, and the options of its commands.

script      the `#SBATCH` lines of a file
search      where in a command they are looked for
options     words as options, each with the place where it was written
values      times, sizes, arrays, signals and dependencies
request     what the options ask of one machine
patterns    names of output files, such as `slurm-%j.out`
"""
