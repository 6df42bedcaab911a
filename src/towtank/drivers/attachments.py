"""A turn's images and files: reading them, and the forms of message that several agents share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from towtank.core.agent import Attachment
from towtank.core.errors import Source
from towtank.core.sentences import msg
from towtank.files.reading import read_bytes
from towtank.runtime.imports import find_file

# Older Pythons do not know these.
_MEDIA_TYPES = {
    ".webp": "image/webp",
    ".md": "text/markdown",
    ".wav": "audio/wav",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def read_attachments(paths: Sequence[str], folder: Path, source: Source | None) -> list[Attachment]:
    """Raises `InputError` for a file that cannot be read."""
    import mimetypes

    attached = []
    for written in paths:
        path = find_file(written, folder, source).absolute()
        media_type = _MEDIA_TYPES.get(path.suffix.lower()) or mimetypes.guess_type(path)[0]
        attached.append(Attachment(path, media_type or "application/octet-stream", read_bytes(path, written)))
    return attached


def require_images(attached: Sequence[Attachment], framework: str) -> None:
    for each in attached:
        if each.kind != "image":
            raise each.refused(msg("takes_only_images", "{name} takes only images.", name=framework))


def chat_content(text: str, attached: Sequence[Attachment]) -> Any:
    """The content of a user's message in Chat Completions."""
    return [{"type": "text", "text": text}, *map(_chat_part, attached)] if attached else text


def _chat_part(file: Attachment) -> dict[str, Any]:
    if file.kind == "image":
        return {"type": "image_url", "image_url": {"url": file.url}}
    if file.kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": file.encoded, "format": file.path.suffix[1:].lower()}}
    return {"type": "file", "file": {"filename": file.path.name, "file_data": file.url}}
