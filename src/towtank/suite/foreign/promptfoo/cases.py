"""One of promptfoo's tests, under one prompt, as a case."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from towtank.core.errors import Source, notify
from towtank.core.sentences import msg
from towtank.core.values import as_text
from towtank.suite.foreign.drafts import (
    LIKE_AN_EXPECTATION,
    NO_COUNTERPART,
    Draft,
    Untranslatable,
    shaped,
    unknown_text,
)
from towtank.suite.foreign.promptfoo.assertions import CODE_TYPES, Assertion, is_graded, translator_of
from towtank.suite.foreign.promptfoo.prompts import Prompt, as_turn
from towtank.suite.foreign.promptfoo.references import IS_CODE, loaded
from towtank.suite.foreign.promptfoo.templates import NeedsRun, rendered, spelling

_TEST_KEYS = "description vars assert metadata options providerOutput provider providers"
_OPTIONS = (
    "prefix suffix provider rubricPrompt factuality disableDefaultAsserts disableVarExpansion disableConversationVar "
    "providers runSerially transform postprocess"
)
_ASSERTION_KEYS = "type value threshold weight metric provider config rubricPrompt description assert"
_INPUT_NAMES = ("input", "user_input", "question", "query", "prompt", "message", "输入", "用户输入", "问题", "用户问题")
_TRANSFORMED = msg("assertion_after_transform", 'a "transform" changes the reply first, and code is never run.')
_NAME_THE_TEXT = msg(
    "name_input_variable",
    " Name the variable that holds the user's text, with --text or under the suite's \"columns\".",
)


@dataclass
class Translation:
    """Translates a test whose defaults are merged in, and whose lists of variables are expanded."""

    test: dict[str, Any]
    folder: Path
    source: Source
    noted: set[str]
    """The unused variables that have had their notice. The tests of one file share the set."""

    def __post_init__(self) -> None:
        self._draft = Draft(self.source)
        self._options: dict[str, Any] = self.test["options"]
        self._variables: dict[str, Any] = {}

    def draft(self, prompt: Prompt | None, text: str | None) -> Draft:
        draft, test = self._draft, self.test
        self._load_variables()
        draft.label(description=test.get("description"), metadata=test["metadata"])
        self._say(prompt, text)
        for assertion in test["assert"]:
            self._assert(assertion, soft=False)
        for written, known in ((test, _TEST_KEYS), (self._options, _OPTIONS)):
            for key, value in written.items():
                if value and key not in known.split():
                    draft.leave(key, value, NO_COUNTERPART)
        if test.get("providerOutput") is not None:
            said = [*draft.case.pop("history", []), {"role": "user", "content": draft.case.pop("input")}]
            draft.case["trace"] = [*said, {"role": "assistant", "content": spelling(test["providerOutput"])}]
        return draft

    def _load_variables(self) -> None:
        for name, value in self.test["vars"].items():
            self._variables[name] = value
            with self._draft.translating(name, value):
                self._variables[name] = loaded(value, self.folder)
        # One variable may use another. Braces that are no template stay, as in a question about code.
        for name, value in self._variables.items():
            try:
                self._variables[name] = rendered(value, self._variables)
            except NeedsRun as error:
                self._draft.leave(name, value, error.args[0])
            except Untranslatable:
                continue

    def _say(self, prompt: Prompt | None, text: str | None) -> None:
        variables = self._variables
        # Until a better one is found, so that the case can be read and mended.
        guess = next(iter(variables.values())) if len(variables) == 1 else variables
        self._draft.case["input"] = spelling(guess)
        if text and text not in variables:
            raise unknown_text(text, variables, self.source)
        with self._draft.translating("prompt", prompt.written if prompt else None):
            try:
                if prompt:
                    filled = prompt.filled(variables, self._options)
                else:
                    said = {"said": variables[text or self._input_variable()]}
                    filled = Prompt("", "{{said}}").filled(variables | said, self._options)
                self._draft.case |= as_turn(filled)
            except Untranslatable as error:
                raise Untranslatable(error.args[0] + _NAME_THE_TEXT) from None

    def _input_variable(self) -> str:
        """For tests that come without their config. Only the prompt could say what any further variables are for."""
        checked = set(re.findall(r"\{\{\W*(\w+)", as_text(self.test["assert"])))
        unused = [name for name, value in self._variables.items() if name not in checked and value != ""]
        named = [name for name in self._variables if name.lower() in _INPUT_NAMES]
        candidates = named or unused or list(self._variables)
        if len(candidates) != 1:
            raise Untranslatable(msg("input_variable_unclear", "no prompt says how the variables make the input."))
        for name in [name for name in unused if name not in candidates]:
            if LIKE_AN_EXPECTATION.search(name):
                self._draft.leave(name, self._variables[name], NO_COUNTERPART)
            elif name not in self.noted:
                self.noted.add(name)
                notify(msg("column_not_read", 'the column "{name}" is not read.', name=name), self.source)
        return candidates[0]

    def _assert(self, written: Any, *, soft: bool) -> None:
        if not (isinstance(written, dict) and isinstance(written.get("type"), str)):
            self._draft.leave("assert", written, NO_COUNTERPART)
            return
        name, soft = written["type"], soft or written.get("weight") == 0
        kind = name.removeprefix("not-")
        with self._draft.translating(name, written.get("value", written.get("threshold"))):
            self._require_plain(kind, written)
            if name == "assert-set":
                for inner in shaped(written.get("assert"), list):
                    self._assert(inner, soft=soft)
                if written.get("threshold"):
                    raise Untranslatable(NO_COUNTERPART)
                return
            translate, value = translator_of(kind), written.get("value")
            if isinstance(value, list):
                value = [loaded(item, self.folder) for item in value]
            value = rendered(loaded(value, self.folder), self._variables)
            self._draft.expect(*translate(Assertion(kind, kind != name, value, written.get("threshold"))), soft=soft)

    def _require_plain(self, kind: str, written: dict[str, Any]) -> None:
        """Refuses an assertion whose type and value do not say all that it means."""
        if kind in CODE_TYPES:
            raise Untranslatable(IS_CODE)
        settings = {key for holder in (written, self._options) for key, value in holder.items() if value}
        if settings & {"transform", "postprocess"} and kind not in ("latency", "cost"):
            raise Untranslatable(_TRANSFORMED)
        unknown = written.keys() - _ASSERTION_KEYS.split()
        if is_graded(kind):
            unknown |= settings & {"rubricPrompt", "factuality"}
        if unknown:
            raise Untranslatable(msg("setting_untranslated", 'towtank has nothing like its "{key}".', key=min(unknown)))
