"""`--workers`, which `run`, `audit`, `sweep` and `race` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from towtank.cli.options import Flags, positive_option
from towtank.core.errors import InputError
from towtank.core.options import Options
from towtank.core.sentences import msg

if TYPE_CHECKING:
    from towtank.engine.engine import Engine

workers_option = positive_option("--workers", "N", "Processes that run trials (default: as many as pay).", int)


def engine_maker(flags: Flags, *, may_choose: bool, is_search: bool = False) -> Callable[[Options], "Engine"]:
    """`may_choose` lets it start workers unasked, which only a process that is the command's own should."""
    workers, address = flags["workers"], flags.get("ray")
    if address is not None:
        from towtank.cluster.ray_engine import RayEngine

        if workers:
            raise InputError(msg("workers_with_ray", "--workers is for this machine, so leave it or --ray out."))
        return lambda options: RayEngine(options, address)
    if workers == 1 or not (workers or may_choose):
        from towtank.engine.engine import Engine

        return Engine
    from towtank.cluster.local_engine import LocalEngine

    return lambda options: LocalEngine(options, workers, concurrency=flags.get("concurrency"), is_search=is_search)
