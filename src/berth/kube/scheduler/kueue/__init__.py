"""Berth's AdmissionCheck for Kueue: a Workload with quota gets real room, or gives the quota back.

controller   follows the Workloads, and writes the answers and the checks' own status
attempt      one Workload's gang in the engine, and the answer that it comes to
"""
