"""What an agent in this process keeps from one trial for the next, sorted by whether that can change a verdict."""

import ast
import types
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from msgspec import Struct, field

from towtank.core.agent import Driver
from towtank.core.stub import ANY_TOOL
from towtank.drivers.shared_state.data_flow import DataFlow, outer_names
from towtank.drivers.shared_state.heap import CONTAINERS, MISSING, Fetch, Key, Mark, Node, Place, Write, name_of, only
from towtank.runtime.imports import short_path

_FROM_INPUT = {Mark.INPUT, Mark.CHOSEN, Mark.SESSION}


class KeptState(Struct):
    """What an agent keeps between trials, by kind."""

    shared: dict[str, str] = field(default_factory=dict)
    """What one trial writes and another would read, by name, with the line that writes it."""
    holders: list[object] = field(default_factory=list)
    """The objects that it is in."""
    harmless: set[tuple[int, Any]] = field(default_factory=set)
    """Logs, counters and what is built on first use, as `Snapshot` takes them for `keep`."""
    caches: list[object] = field(default_factory=list)
    """Through these, only trials that ask the same thing can meet."""
    caches_texts: bool = False
    counts_texts: bool = False
    counters: list[tuple[Any, Any]] = field(default_factory=list)
    """The owner and the name of each that only rises and decides what the agent does, as a limit on turns would."""
    counts: list[str] = field(default_factory=list)
    """The names of all that goes on counting through the trials, and is read."""
    logs: list[str] = field(default_factory=list)
    """The names of what trials write and none reads, apart from each session's own."""
    cached_tools: set[str] = field(default_factory=set)
    own_words: str = ""
    """The texts that the agent's code holds."""


def find_kept_state(driver: Driver, tools: Collection[str]) -> KeptState:
    flow = DataFlow(driver.roots, tools)
    flow.follow(driver.entries)
    kept = KeptState(own_words="\n".join(flow.texts))
    read: dict[Node, set[Any]] = defaultdict(set)
    for place in only(Place, frozenset(flow.output)):
        read[place.node].add(place.key)
    deciding = {Place(each.node, each.key) for each in only(Place, frozenset(flow.output)) if each.only_decides}
    writes: dict[Place, list[Write]] = defaultdict(list)
    for write in flow.writes.values():
        writes[write.place].append(write)
    shared, built, unread = [], [], []
    for place, changes in writes.items():
        keys = read[place.node]
        if not flow.is_complete and place.key is not Key.SESSION and any(map(_is_from_case, changes)):
            # The code that was not reached may read it.
            keys = {Key.ALL}
        if not _is_read(place, keys):
            unread.append(place)
            if place.key is not Key.SESSION and not all(map(_is_setup, changes)):
                kept.logs.append(name_of(place))
        elif all(_is_setup(write) for write in changes):
            built.append(place)
        elif all(_is_count(write) for write in changes) or _only_evicts(place, writes):
            if not _only_evicts(place, writes):
                kept.counts.append(name_of(place))
            if place in deciding and all(map(_adds_constant, changes)) and not isinstance(place.key, Key):
                kept.counters.append((place.node.live, place.key))
            else:
                unread.append(place)
        elif Key.ALL not in keys and all(map(_counts_by_text, changes)):
            kept.counts_texts = True
            kept.counts.append(name_of(place))
            kept.caches.append(place.node.live)
        elif Key.ALL in keys or not _note_cache(kept, changes, flow):
            shared.append(place)
            where = next((write for write in changes if not _is_setup(write)), changes[0])
            file = short_path(where.scope.function.live.__code__.co_filename)
            kept.shared.setdefault(name_of(place), f"{file}:{getattr(where.site, 'lineno', 1)}")
    for node, key, _ in shared:
        kept.holders.append(node.live)
        if isinstance(key, str) and not isinstance(node.live, type):
            kept.holders.append(getattr(node.live, "__dict__", None))
    # What is built on first use must be built again if the shared state is a part of it.
    if not any(place.node.live is MISSING or any(map(_is_setup, writes[place])) for place in shared):
        kept.harmless.update(pair for place in built for pair in _identities(place))
    changed = {place.node for place in shared}
    for place in unread:
        if not (isinstance(place.key, Key) and place.node in changed):
            kept.harmless.update(_identities(place))
    return kept


def _identities(place: Place) -> list[tuple[int, Any]]:
    live = place.node.live
    if isinstance(place.key, Key) or isinstance(live, types.CellType):
        return [(id(live), None)]
    if isinstance(live, CONTAINERS):
        return [(id(live), place.key)]
    return [(id(live), place.key), (id(getattr(live, "__dict__", live)), place.key)]


def _is_read(place: Place, keys: set[Any]) -> bool:
    """Whether another trial's output can depend on it."""
    if place.key is Key.SESSION:
        return Key.ALL in keys
    return bool(keys if isinstance(place.key, Key) else keys & {place.key, Key.ALL, Key.COMPUTED})


def _is_from_case(write: Write) -> bool:
    return bool(_FROM_INPUT & (write.value | write.key)) or any(each.is_tool for each in only(Fetch, write.value))


def _holds_itself(write: Write, causes: frozenset[Any]) -> bool:
    node, key, _ = write.place
    return any(each.node is node and (each.key == key or isinstance(key, Key)) for each in only(Place, causes))


def _is_setup(write: Write) -> bool:
    """Whether it builds something on first use, which is then the same whichever trial came first."""
    site, is_guarded = write.site, _holds_itself(write, write.tested)
    if write.how == "memo":
        return not (_FROM_INPUT & write.key or any(each.is_tool for each in only(Fetch, write.value)))
    if _is_from_case(write) or isinstance(site, ast.AugAssign) or write.how == "remove":
        return False
    if not isinstance(site, ast.Assign | ast.AnnAssign):
        return write.how == "default" or bool(only(Place, write.conditions | write.tested))
    value = site.value
    if isinstance(value, ast.Constant):
        return value.value is True and is_guarded and Mark.CHOSEN not in write.test and _only_acts(write)
    if isinstance(value, ast.Attribute | ast.UnaryOp | ast.BinOp | ast.IfExp | ast.Compare):
        return False
    if isinstance(value, ast.Name) and value.id not in write.scope.names:
        return False
    if isinstance(value, ast.List | ast.Dict | ast.Set):
        return is_guarded
    return is_guarded or Mark.CHOSEN not in write.conditions


def _only_acts(write: Write) -> bool:
    """Whether the code around a flag does things once, as opposed to answering differently the first time."""
    tree = write.scope.function.tree
    for node in ast.walk(write.branch or tree):
        if isinstance(node, ast.Return | ast.Yield) and node.value:
            return False
        is_local = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in outer_names(tree)
        if is_local and any(Mark.INPUT in value for value in write.scope.names.values()):
            return False
    return True


def _is_count(write: Write) -> bool:
    """Whether it counts for the whole process, whatever was said. An object's own count is of its conversation."""
    if write.place.node.kind or _is_from_case(write) or Mark.CHOSEN in write.conditions:
        return False
    if write.how in ("add", "remove"):
        return True
    return _holds_itself(write, write.value) or bool(only(Place, write.value))


def _adds_constant(write: Write) -> bool:
    match getattr(write.site, "value", None) if isinstance(write.site, ast.Assign) else write.site:
        case ast.AugAssign(op=ast.Add(), value=ast.Constant()) | ast.BinOp(op=ast.Add(), right=ast.Constant()):
            return write.place.node.live is not MISSING
    return False


def _counts_by_text(write: Write) -> bool:
    return _adds_constant(write) and write.key == {Mark.INPUT}


def _only_evicts(place: Place, writes: dict[Place, list[Write]]) -> bool:
    """Whether it only drops entries of a cache or of old sessions, which are judged by how they are stored."""
    is_keyed = any(Place(place.node, key) in writes for key in (Key.COMPUTED, Key.SESSION) if key is not place.key)
    return is_keyed and all(write.how == "remove" for write in writes[place])


def _note_cache(kept: KeptState, changes: list[Write], flow: DataFlow) -> bool:
    """False unless every write stores an answer under what was asked."""
    stores = [write for write in changes if write.how != "remove"]
    if not stores or not all(_stores_answer(write, flow) for write in stores):
        return False
    for write in stores:
        is_fetched = bool(write.fetches)
        if write.how == "default":
            # In an agent's loop, every argument of a tool depends on earlier calls.
            is_fetched &= sum(isinstance(node, ast.Call) for node in ast.walk(write.site)) > 1
        elif not is_fetched:
            continue
        if write.place.node.live is MISSING:
            return False
        if not is_fetched:
            kept.cached_tools.add(getattr(write.scope.function.tree, "name", ""))
        elif only(Fetch, write.key):
            kept.cached_tools.add(ANY_TOOL)
        elif Mark.CHOSEN in write.key or Mark.INPUT not in write.key:
            return False
        kept.caches_texts |= not only(Fetch, write.key)
        kept.caches.append(write.place.node.live)
    return True


def _stores_answer(write: Write, flow: DataFlow) -> bool:
    site = write.site
    if write.how in ("memo", "default"):
        return write.place.key is Key.COMPUTED
    if write.place.key is not Key.COMPUTED or not write.was_looked_up or not isinstance(site, ast.Assign):
        return False
    if isinstance(site.value, ast.BinOp | ast.JoinedStr | ast.List) and _holds_itself(write, write.value):
        return False
    if write.fetches:
        # A memory gives the model what it stored before, and a cache does not.
        given = [place for each in write.fetches for place in only(Place, flow.given[each.site])]
        is_fed = _holds_itself(write, frozenset(place for place in given if not place.only_decides))
        return not is_fed or _holds_itself(write, write.key)
    # With no call to save, it is a cache only if its function gives the same on a hit as on a miss.
    if isinstance(write.branch, ast.If) and write.branch.body == [site] and not write.branch.orelse:
        return _holds_itself(write, write.test) and not isinstance(site.value, ast.Constant | ast.Name)
    returned = [node.value for node in ast.walk(write.scope.function.tree) if isinstance(node, ast.Return)]
    is_plain = all(isinstance(value, ast.Name | ast.Subscript) for value in returned)
    return is_plain and _holds_itself(write, write.scope.result) and not isinstance(site.value, ast.Constant)
