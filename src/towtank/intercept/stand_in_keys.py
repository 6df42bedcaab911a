"""Stand-ins for the API keys that an agent needs under a script, and for no others.

Many applications switch a provider on when its key is set. So a key is supplied as it is read, and only if the code
that reads it cannot do without.
"""

import ast
import functools
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any, TypeVar

from towtank.core.errors import InputError, describe_exception
from towtank.core.lazy_pattern import lazy_pattern
from towtank.core.sentences import lines, msg
from towtank.core.settings.models import STAND_IN
from towtank.patching.patches import Patches, around
from towtank.protocols.apis import key_variables
from towtank.runtime.imports import advice_to_set, is_user_file
from towtank.runtime.recorder import call_site
from towtank.runtime.settings_classes import unset_variables, variable_of

T = TypeVar("T")
_MOST_MISSING = 8
_KEY_NAME = lazy_pattern(r"\b[A-Z][A-Z0-9_]*_(?:KEY|TOKEN)\b")
_ABOUT_A_KEY = lazy_pattern(r"(?i)api.?key|credential|密钥|SystemExit|NoneType")
_READERS = ("os", "collections.abc", "_collections_abc")
_NO_CLIENTS = ("towtank", "dotenv", "environ", "environs", "_pytest", "unittest")
"""They look at a variable in order to set it, or to put it back."""
_DEFAULT = "OPENAI_API_KEY"


class StandInKeys:
    """A watch on reads of `os.environ`, which answers for the missing keys that turn out to be needed."""

    def __init__(self, set_variable: Callable[[str, str], None]) -> None:
        self._set = set_variable
        self._known: dict[str, str] = {}
        self._missed: list[str] = []
        """The keys that the user's code has asked for in vain, during this import."""
        self._is_importing = False

    def install(self, patches: Patches) -> None:
        self._known = key_variables()
        read = type(os.environ).__getitem__

        def reading(environment: Any, name: str) -> Any:
            is_key = environment is os.environ and type(name) is str and name.endswith(("_KEY", "_TOKEN"))
            if not is_key or _is_set(name):
                return read(environment, name)
            is_empty = environment.encodekey(name) in environment._data
            return self._stand_in(name, sys._getframe(1), is_empty=is_empty) or read(environment, name)

        patches.set(type(os.environ), "__getitem__", reading)
        patches.on_import("pydantic_settings.main", self._watch_settings)

    def supplied_to(self, load: Callable[[], T]) -> T:
        """Imports an agent. If that fails for want of a key all the same, the modules that failed are run again."""
        self._is_importing = True
        try:
            for _ in range(_MOST_MISSING):
                self._missed.clear()
                try:
                    return load()
                except InputError as error:
                    if not (error.__cause__ and self._supply_after(describe_exception(error.__cause__))):
                        raise _with_stand_ins(error) from error.__cause__
            return load()
        finally:
            self._is_importing = False

    def _supply_after(self, failure: str) -> bool:
        """Returns whether there is reason to try again."""
        wanted = _KEY_NAME.findall(failure) + [name for name in self._known if name in failure.upper()]
        if not wanted and _ABOUT_A_KEY.search(failure):
            wanted = self._missed[-1:]
            if not (wanted or self._has_a_key()) and "NoneType" not in failure:
                wanted = [_DEFAULT]
        name = next((name for name in wanted if not _is_set(name)), None)
        if name:
            self._set(name, STAND_IN + name)
        return bool(name)

    def _stand_in(self, name: str, caller: FrameType, *, is_empty: bool) -> str | None:
        """`caller` has asked for `os.environ[name]`, as `get` and `in` do too."""
        reader = caller
        while reader.f_back and reader.f_globals.get("__name__") in _READERS:
            reader = reader.f_back
        is_known = name in self._known
        if reader is caller:
            # A copy of the whole environment reads the empty variables too.
            is_lookup = not is_empty or name in caller.f_code.co_consts
        else:
            is_lookup = caller.f_code.co_name in ("get", "__contains__")
        may_supply = is_known or self._is_importing or _is_agents_own_code()
        if not (is_lookup and may_supply) or _is_set(self._known.get(name, "")):
            return None
        if not is_user_file(reader.f_code.co_filename):
            # Only the library sees it. The openai package asks `_has_azure_credentials` in order to pick a provider.
            package = str(reader.f_globals.get("__name__")).partition(".")[0]
            is_client = package not in _NO_CLIENTS and not reader.f_code.co_name.startswith("_has_")
            return STAND_IN + name if is_known and is_client else None
        if reader is caller or self._is_needed(name, reader):
            # A tool that reads the same variable later must still find it missing.
            if is_known or self._is_importing:
                self._set(name, STAND_IN + name)
            return STAND_IN + name
        if self._is_importing:
            self._missed.append(name)
        return None

    def _is_needed(self, name: str, reader: FrameType) -> bool:
        uses = _uses_of_key("".join(linecache.getlines(reader.f_code.co_filename)), reader.f_lineno, name)
        if "switch" in uses:
            return "required" in uses and not self._has_a_key()
        if name not in self._known or "required" in uses:
            return "required" in uses
        # Another module may hand it to a client.
        return "passed" in uses or name in self._harmless()

    def _has_a_key(self) -> bool:
        return any(_is_set(name) or _is_set(other) for name, other in self._known.items())

    def _harmless(self) -> list[str]:
        """The keys that can be given in case they are needed. There are none if the user has chosen a provider."""
        values = dict(os.environ)
        is_chosen = any(_is_real(values, name) for pair in self._known.items() for name in pair)
        return [] if is_chosen else list(stand_in_keys(values))

    def _watch_settings(self, patches: Patches, module: ModuleType) -> None:
        patches.wrap(module, "BaseSettings.__init__", around(self._make_settings))

    def _make_settings(self, make: Callable[..., None], settings: Any, /, *args: Any, **given: Any) -> None:
        """A key of the application's own naming is supplied only once it is missed, as the class may have a file."""
        self._supply_settings(settings, given)
        try:
            return make(settings, *args, **given)
        except ValueError as error:
            unset = unset_variables(error)
            may_supply = self._is_importing or _is_agents_own_code()
            keys = [name for name in unset if may_supply and _KEY_NAME.fullmatch(name)]
            others, at = [name for name in unset if name not in keys], call_site.get()
            if others and at:
                at.recorder.warn(advice_to_set(others))
            if not keys:
                raise
        for name in keys:
            if not _is_set(name):
                self._set(name, STAND_IN + name)
        return make(settings, *args, **given)

    def _supply_settings(self, settings: Any, given: Mapping[str, Any]) -> None:
        """pydantic-settings copies the whole environment, so its fields must say what is needed."""
        kind, fields = type(settings), {}
        for field_name, field in kind.model_fields.items():
            name = variable_of(kind, field_name)
            if name in self._known and not (field_name in given or _is_set(name) or _is_set(self._known[name])):
                fields[name] = field
        is_library = not is_user_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<>")
        needed = [name for name, field in fields.items() if field.is_required() or is_library]
        if fields and not needed:
            # A key that is None by default is a switch, of which one is enough.
            harmless = sorted((name for name in self._harmless() if name in fields), key=lambda name: name != _DEFAULT)
            needed = [name for name in harmless if fields[name].default == ""]
            needed = needed or ([] if self._has_a_key() else harmless[:1])
        for name in needed:
            self._set(name, STAND_IN + name)


def _is_agents_own_code() -> bool:
    """In a trial but in no tool, as where a class makes its client. A tool that runs for real needs the real key."""
    at = call_site.get()
    return at is not None and at.parent is None


def _with_stand_ins(error: InputError) -> InputError:
    """An application may fail because of one."""
    names = sorted(name for name, value in os.environ.items() if value == STAND_IN + name)
    if not (names and error.__cause__):
        return error
    note = msg("stand_ins_were_set", "towtank had set a stand-in for {names}.", names=", ".join(names))
    return InputError(lines(error.sentence, note), error.source)


def _is_set(name: str) -> bool:
    """Without coming to the watch."""
    environment: Any = os.environ
    return bool(name and environment._data.get(environment.encodekey(name)))


def _is_real(environment: Mapping[str, str], name: str) -> bool:
    return not (environment.get(name) or STAND_IN).startswith(STAND_IN)


def stand_in_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """For another process, whose needs cannot be seen. A stand-in never hides a real key under another name."""
    missing = [pair[0] for pair in key_variables().items() if not any(_is_real(environment, name) for name in pair)]
    # Azure's key is of no use without an endpoint, and often makes an application demand one.
    has_azure = "AZURE_OPENAI_ENDPOINT" in environment
    return {name: STAND_IN + name for name in missing if has_azure or not name.startswith("AZURE_")}


@functools.lru_cache(maxsize=256)
def _uses_of_key(source: str, line: int, name: str) -> frozenset[str]:
    """What a file does with the key that it reads on this line, also under the variable that it is assigned to."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return frozenset()
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    reads = [node for node in nodes if isinstance(node, ast.Call | ast.Compare) and _reads(node, line, name)]
    holders = [parents[read] for read in reads]
    targets = [getattr(each, "targets", [getattr(each, "target", None)])[0] for each in holders]
    names = set(map(_variable, targets)) - {None}
    loads = [node for node in nodes if _variable(node) in names and isinstance(getattr(node, "ctx", None), ast.Load)]
    return frozenset(use for node in (*reads, *loads) for use in _uses(node, parents))


def _reads(node: ast.Call | ast.Compare, line: int, name: str) -> bool:
    if not node.lineno <= line <= (node.end_lineno or line):
        return False
    reader, given = (node.func, node.args[:1]) if isinstance(node, ast.Call) else (node.comparators[0], [node.left])
    is_another = any(isinstance(each, ast.Constant) and each.value != name for each in given)
    return not is_another and ast.unparse(reader).endswith(("getenv", "environ.get", "environ"))


def _variable(node: ast.AST | None) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _uses(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> Iterator[str]:
    """`required`: the program stops without it. `switch`: it decides something. `passed`: a client is given it."""
    is_negated = False
    while not isinstance(node, ast.stmt):
        match node:
            case ast.UnaryOp() | ast.Compare(ops=[ast.Is() | ast.Eq() | ast.NotIn()]):
                is_negated = not is_negated
            case ast.BoolOp() if not all(isinstance(each, ast.Constant) for each in node.values[1:]):
                yield "switch"
        match parents[node]:
            case ast.keyword(arg="api_key"):
                yield "passed"
            case ast.Assert() | ast.Assign(targets=[ast.Subscript(value=ast.Attribute(attr="environ"))]):
                yield "required"
            case ast.If(test, body, orelse) | ast.IfExp(test, body, orelse) if node is test:
                yield "required" if _stops(body if is_negated else orelse) else "switch"
        node = parents[node]


def _stops(branch: ast.expr | list[ast.stmt]) -> bool:
    last = ast.unparse(branch[-1]) if isinstance(branch, list) and branch else ""
    return bool(re.match(r"raise\b|(\w+\.)?(exit|stop|quit)\(|.*\b(getpass|input)\(", last))
