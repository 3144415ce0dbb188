"""Kubernetes' own fields of a pod. `formats.objects.pods` asks each file here for its part."""
