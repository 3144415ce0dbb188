"""Kueue's admission, applied to the pods of a plan before the engine sees them.

scope (what Kueue manages) ─► jobs (pods as its workloads) ─► outcome (the pods afterwards)
"""
