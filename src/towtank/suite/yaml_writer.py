"""JSON values as YAML that reads back the same, here and in other tools."""

import re
from typing import Any

import yaml

from towtank.suite.syntax import unquoted


# The C emitter is faster, but writes emoji as escapes.
class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    text.encode()  # Refuses half characters, which could be written as escapes but never read back.
    style = None
    if re.search("[\x85\u2028\u2029]", text) or not isinstance(unquoted(text), str):
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def write_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30)
