"""The driver for one machine: jobs are processes, and state is SQLite.

    client ──► daemon ──► scheduling ──► the engine
      ▲                       ├────────► storage, volumes
      └── input and output ───┴────────► supervisor ──► the job

`manifests` turns Pods and Jobs into the values of `jobs`, and `ipc` carries those between
processes. `jobs`, `ipc`, `client` and `storage.home` load neither NumPy nor the engine.
"""
