"""What an A2A agent has sent in one turn, in the forms of both 1.0 and 0.3."""

from typing import Any

from towtank.agents.remote.json_path import shape_of
from towtank.agents.remote.platforms import as_mapping
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.values import as_text

_KINDS = {"task": "task", "message": "message", "status-update": "statusUpdate", "artifact-update": "artifactUpdate"}
_SETTLED = ("completed", "failed", "canceled", "cancelled", "rejected", "input_required", "auth_required")


class Task:
    def __init__(self, earlier: "Task | None" = None) -> None:
        self.id = ""
        self.context_id: str = earlier.context_id if earlier else ""
        self.state = ""
        self._said: list[Any] = []
        self._artifacts: dict[Any, list[Any]] = {}
        # A resumed task comes back with the artifacts of earlier turns, and a stream opens with its paused state.
        self._resumed: Task | None = earlier if earlier and earlier.is_paused else None

    @property
    def is_paused(self) -> bool:
        return self.state == "input_required"

    @property
    def is_settled(self) -> bool:
        return self.state in _SETTLED

    def take(self, result: Any, *, is_streamed: bool = False) -> None:
        result = as_mapping(result)
        kind = _KINDS.get(as_text(result.get("kind")))
        kind, body = (kind, result) if kind else next(((k, result[k]) for k in _KINDS.values() if k in result), ("", 0))
        if not kind or not isinstance(body, dict):
            raise CannotTest(f"the answer is neither an A2A task nor a message. It has the shape {shape_of([result])}")
        self.context_id = body.get("contextId") or self.context_id
        self.id = body.get("id" if kind == "task" else "taskId") or self.id
        if kind == "message":
            if not body.get("parts"):
                raise CannotTest(f"the agent's A2A message has no parts. It has the shape {shape_of([body])}")
            self._said, self.state = body["parts"], "completed"
            return
        for artifact in map(as_mapping, [body.get("artifact")] if "artifact" in body else body.get("artifacts") or []):
            before = self._artifacts.get(artifact.get("artifactId"), []) if body.get("append") else []
            before.extend(artifact.get("parts") or [])
            self._artifacts[artifact.get("artifactId")] = before
        if status := as_mapping(body.get("status")):
            self.state = as_text(status.get("state")).lower().removeprefix("task_state_").replace("-", "_")
            if is_streamed and kind == "task" and self._resumed and self.is_paused:
                self.state = "working"
            elif self.is_settled:
                self._said = as_mapping(status.get("message")).get("parts") or []

    def reply(self) -> Any:
        said = _content(self._said)
        if self.state == "auth_required":
            raise CannotTest(f"the agent asks for credentials: {as_text(said)}")
        if self.state in ("failed", "canceled", "cancelled") or (self.state == "rejected" and not said):
            raise AgentFailure(f"the agent's task ended as {self.state}: {as_text(said) or 'no cause was given'}")
        old = self._resumed._artifacts if self._resumed else {}
        made = [_content(parts) for id, parts in self._artifacts.items() if parts != old.get(id)]
        contents = [content for content in (*made, *([] if said in made else [said])) if content != ""]
        return contents[0] if len(contents) == 1 else "\n".join(map(as_text, contents))


def _content(parts: list[Any]) -> Any:
    """Text and data. One data part alone is a structured reply."""
    found = [part.get("text", part.get("data")) for part in map(as_mapping, parts) if part.keys() & {"text", "data"}]
    return found[0] if len(found) == 1 else "".join(map(as_text, found))
