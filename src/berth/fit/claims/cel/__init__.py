"""The Common Expression Language, as Kubernetes offers it to device selectors.

An expression is parsed, type-checked, bounded in cost and memory, and then run as closures. No
library for Python has the checker, Kubernetes' extensions and a build for every Python together.
"""
