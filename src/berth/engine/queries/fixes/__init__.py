"""Fixes for a waiting job. Each is a change after which a trial has placed the whole job.

Room and quota are mended apart. A remedy for room gives the job's places as if no quota applied.
Their real charges then say whether the job must also wait for quota, or have a limit raised.
"""
