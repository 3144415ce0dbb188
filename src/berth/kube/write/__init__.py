"""Writing to a live cluster, for one term as leader.

writer       every request, checked against the Lease
work_queue   writes that are repeated until they land
conditions   the status of waiting pods
events       Kubernetes events
"""
