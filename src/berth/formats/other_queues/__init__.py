"""The queues of Kueue, Volcano, KAI and ElasticQuota, read only to tell when they could matter.

shapes     their fields
verdicts   which pods Kueue holds, and which a plan cannot judge
"""
