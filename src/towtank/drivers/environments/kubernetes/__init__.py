"""Environments in Kubernetes: a namespace for each start, driven through `kubectl`."""
