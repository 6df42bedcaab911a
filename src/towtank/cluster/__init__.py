"""Runs trials in workers, on this machine or on Ray. Each worker has an engine, and the driver stores the results.

`pool` and `worker` are two sides of one protocol. `local_engine` and `ray_engine` differ in how a worker is reached.
"""
