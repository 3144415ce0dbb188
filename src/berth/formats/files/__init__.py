"""A set of files as the cluster that they describe. `manifests.load` is the way in."""
