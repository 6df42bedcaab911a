"""Rows of training sets as a log's rows: what ShareGPT, LLaMA-Factory and Alpaca files have beyond plain messages."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from towtank.core.values import parse_json
from towtank.files.reading import read_text
from towtank.importers.columns import without
from towtank.importers.records import Document, Record
from towtank.protocols.reading import split_thought
from towtank.runtime.imports import short_path

_MEDIA = {"image": "images", "video": "videos", "audio": "audios"}
_TELLING = frozenset({"conversations", "chosen", "chosen_messages", "kto_tag", "label", "history", *_MEDIA.values()})
_MARKER = re.compile("<(image|video|audio)>")
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_COLUMNS = {"messages": "conversations", "prompt": "instruction", "query": "input", "response": "output"}
_ROLES = {
    "user_tag": "human",
    "assistant_tag": "gpt",
    "function_tag": "function_call",
    "observation_tag": "observation",
    "system_tag": "system",
}
Row = dict[str, Any]


def plain_records(records: Iterator[Record], file: Path) -> Iterator[Record]:
    """Any other record passes as it is."""
    layout = _layout_of(file)

    def plain(row: Any) -> Any:
        if type(row) is not dict or (_TELLING.isdisjoint(row) and not layout):
            return row
        return _plain_row(_renamed(row, layout) if layout else dict(row))

    for line, value in records:
        if not isinstance(value, Document):
            yield line, plain(value)
        elif isinstance(value.value, list):
            yield line, Document([plain(row) for row in value.value])
        else:
            yield line, Document(plain(value.value))


def _layout_of(file: Path) -> Row:
    """The file's entry in the `dataset_info.json` beside it."""
    info = file.with_name("dataset_info.json") if file.name else file
    entries = parse_json(read_text(info, short_path(info))) if info.is_file() else None
    for entry in entries.values() if isinstance(entries, dict) else ():
        if isinstance(entry, dict) and entry.get("file_name") == file.name:
            return {key: entry[key] for key in ("columns", "tags") if isinstance(entry.get(key), dict)}
    return {}


def _renamed(row: Row, layout: Row) -> Row:
    names = {str(written): _COLUMNS.get(usual, usual) for usual, written in layout.get("columns", {}).items()}
    row = {names.get(key, key): value for key, value in row.items()}
    tags = layout.get("tags", {})
    role, content = str(tags.get("role_tag", "from")), str(tags.get("content_tag", "value"))
    roles = {str(tags.get(tag, usual)): usual for tag, usual in _ROLES.items()}

    def usual(message: Any) -> Any:
        if not (isinstance(message, dict) and isinstance(message.get(role), str) and content in message):
            return message
        speaker = roles.get(message[role], message[role])
        return without(message, role, content) | {"from": speaker, "value": message[content]}

    if isinstance(row.get("conversations"), list):
        row["conversations"] = [usual(message) for message in row["conversations"]]
    return row | {key: usual(row[key]) for key in ("chosen", "rejected") if key in row}


def _plain_row(row: Row) -> Row:
    """Of preference data, the chosen answer is the conversation's."""
    if "chosen_messages" in row:
        row.setdefault("messages", row.pop("chosen_messages"))
    key = "conversations" if "conversations" in row else "messages"
    has_messages = isinstance(row.get(key), list) and all(isinstance(message, dict) for message in row[key])
    if not (has_messages or "instruction" in row):
        return row
    if isinstance(verdict := row.get("kto_tag", row.get("label")), bool):
        row.setdefault("feedback", verdict)
    if not has_messages:
        if isinstance(row.get("chosen"), str):
            row.setdefault("output", row.pop("chosen"))
        pairs = row.get("history")
        if isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            said = [each for pair in pairs for each in zip(("user", "assistant"), pair, strict=True)]
            row["history"] = [{"role": role, "content": content} for role, content in said]
        return row
    messages = [*row[key], row.pop("chosen")] if isinstance(row.get("chosen"), dict) else row[key]
    if messages and messages[0].get("from") == "system":
        row.pop("system", None)
    files = {kind: iter(row[column]) for kind, column in _MEDIA.items() if isinstance(row.get(column), list)}
    row[key] = [_with_media(message, files) for message in _with_plain_calls(messages)]
    return row


def _with_plain_calls(messages: list[Row]) -> Iterator[Row]:
    for before, message in zip([{}, *messages], messages, strict=False):
        speaker, value = message.get("from"), message.get("value")
        if speaker == "function_call" and isinstance(value, str):
            # Thoughts and tags may surround the calls.
            thought, text = split_thought(value)
            if tagged := _TAGGED_CALL.findall(text):
                said = _TAGGED_CALL.sub("", text).strip()
                message = message | {"value": [parse_json(call) for call in tagged], "content": said}
            elif thought:
                message = message | {"value": text, "reasoning_content": thought}
        elif speaker == "observation" and _is_speech(before):
            # Real sets have these. With a role of its own it is unread, and the rest of the conversation is kept.
            message = message | {"from": "observation without a call"}
        yield message


def _is_speech(message: Row) -> bool:
    return message.get("from") in ("human", "gpt") and "tool_call" not in str(message)


def _with_media(message: Row, files: dict[str, Iterator[Any]]) -> Row:
    """Each marker in a text, such as `<image>`, stands for the next file of its kind."""
    key = "value" if "from" in message else "content"
    if not files or not isinstance(text := message.get(key), str):
        return message
    kinds = [kind for kind in _MARKER.findall(text) if kind in files]
    media = [{"type": "uri", "modality": kind, "uri": next(files[kind], None)} for kind in kinds]
    return message | {key: [{"type": "text", "text": text}, *media]} if media else message
