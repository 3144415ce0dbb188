"""Kubernetes' own objects and rules, which every other reader builds on."""
