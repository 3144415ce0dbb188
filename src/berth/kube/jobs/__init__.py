"""`berth run --cluster`: commands as Kubernetes Jobs, with the user's own rights.

manifest    a command and its flags as a Job, and a gang's Service
states      what a Job and its pods have come to, in the workstation's words
client      submit, list, wait and cancel
output      the pods' logs
"""
