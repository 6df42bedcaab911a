"""Runs trials on a Ray cluster. Each worker has an engine, and the driver stores what they find."""

from towtank.cluster.ray_engine import RayEngine

__all__ = ["RayEngine"]
