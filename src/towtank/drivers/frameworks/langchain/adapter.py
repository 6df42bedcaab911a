"""LangChain and LangGraph: compiled graphs, the classic AgentExecutor, and other runnables."""

import copy
import inspect
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from types import FunctionType
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.output_parsers import BaseCumulativeTransformOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable

from towtank.core.agent import Answer, Attachment
from towtank.core.errors import AgentFailure, CannotTest
from towtank.core.sentences import Sentence, msg
from towtank.core.values import as_text, parse_json, plain, show
from towtank.drivers.answers import answer_of, answer_reading, message_text, read_answer, text_of
from towtank.drivers.attachments import chat_content
from towtank.drivers.history import history_refused
from towtank.drivers.in_process.adapters import Adapter, cannot_copy
from towtank.drivers.in_process.context import construct
from towtank.drivers.in_process.context_types import Field, Keys, fields_of, own_source
from towtank.protocols.reading import Reading
from towtank.runtime.objects import Ownership, reachable

_ROLES = {"human": "user", "ai": "assistant"}
_HISTORY_KEYS = ("chat_history", "history")
_REPLY_KEYS = ("output", "reply", "answer", "response", "result", "text")
_WRAP_IT = msg("wrap_in_function", " Wrap it in a function that takes the user's text.")


class LangChainAdapter(Adapter):
    """A session with a graph, through its state, or with any other runnable, through its input."""

    @classmethod
    def accepts(cls, agent: Any) -> bool:
        if not isinstance(agent, Runnable) and hasattr(agent, "compile"):
            problem = msg("graph_not_compiled", "the agent is a graph that has not been compiled.")
            raise CannotTest(problem + msg("name_compiled_graph", " Name what graph.compile() returns."))
        return isinstance(agent, Runnable)

    @classmethod
    def context_type(cls, agent: Any) -> Any:
        """One mapping holds a graph's context and its starting state. Without a schema it holds `configurable` too."""
        schema = getattr(agent, "context_schema", None)
        state = _fields(agent, getattr(getattr(agent, "builder", None), "input_schema", None), "state")
        state.pop("messages", None)
        return Keys(state | _fields(agent, schema, "context"), takes_others=schema is None)

    @staticmethod
    def for_one_session(agent: Any) -> Any:
        memory = getattr(agent, "memory", None)
        if memory is None:
            return agent
        try:
            fresh = copy.copy(memory)
            fresh.chat_memory = copy.deepcopy(memory.chat_memory)
        except Exception:
            raise cannot_copy(msg("agent_memory", "the agent's memory")) from None
        return agent.model_copy(update={"memory": fresh})

    async def start(self) -> None:
        agent, options = self.agent, self.options
        if hasattr(agent, "channels") and "messages" not in agent.channels:
            raise CannotTest(msg("graph_without_messages", 'the graph\'s state has no "messages".') + _WRAP_IT)
        self.messages = convert_to_messages(options.history)
        self._state: dict[str, Any] = {}
        self._interrupted = False
        self._shown: set[str] = set()
        self._is_async = _needs_async(agent)
        ids = {"thread_id": options.session_id, "session_id": options.session_id, "user_id": options.user_id}
        own = (getattr(agent, "config", None) or {}).get("configurable", {})
        if "user_id" in own:
            # An agent that is bound to a user may have data under that id.
            del ids["user_id"]
        self._config = {"configurable": ids}
        if getattr(agent, "store", False) is None and _is_for_langgraph_server():
            self._add_store()
        self._arguments: dict[str, Any] = {}
        if isinstance(self.context, dict):
            self._take_values(self.context)
        elif self.context is not None:
            self._arguments["context"] = self.context

    def _add_store(self) -> None:
        """LangGraph's server gives a store to a graph that has none. This one lasts for the trial."""
        from langgraph.store.memory import InMemoryStore

        self.agent = copy.copy(self.agent)
        self.agent.store = self.options.common.setdefault(InMemoryStore, InMemoryStore())

    def _take_values(self, values: dict[str, Any]) -> None:
        schema, channels = getattr(self.agent, "context_schema", None), getattr(self.agent, "channels", {})
        fields = fields_of(schema)
        self._state = {key: value for key, value in values.items() if key in channels}
        settings = {key: value for key, value in values.items() if key in fields or key not in channels}
        # Graphs from before `context_schema` read their settings there.
        self._config["configurable"] |= settings
        if schema is not None:
            self._arguments["context"] = construct(schema, settings)

    def role_and_text(self, message: Any) -> tuple[str, str]:
        return _ROLES.get(message.type, message.type), as_text(message.content)

    async def say(self, text: str, attached: Sequence[Attachment] = ()) -> Answer:
        return await (
            self._ask_graph(text, attached) if hasattr(self.agent, "channels") else self._ask_chain(text, attached)
        )

    say_with = say

    async def _invoke(self, given: Any) -> Any:
        if self._is_async:
            return await self.agent.ainvoke(given, self._config, **self._arguments)
        return await self.thread.run(self.agent.invoke, given, self._config, **self._arguments)

    async def _stream(self, given: Any, **modes: Any) -> list[Any]:
        modes |= self._arguments
        if self._is_async:
            return [piece async for piece in self.agent.astream(given, self._config, **modes)]
        return await self.thread.run(lambda: list(self.agent.stream(given, self._config, **modes)))

    async def _ask_graph(self, text: str, attached: Sequence[Attachment]) -> Answer:
        """Its state goes from turn to turn, through its checkpointer if it has one."""
        before, earlier = self.messages, self.history_before(text)
        given: Any = self._state | {"messages": [*earlier, HumanMessage(chat_content(text, attached))]}
        if self._interrupted:
            from langgraph.types import Command

            if attached:
                raise attached[0].refused(msg("resumes_with_text", "an interrupted graph is resumed with text alone."))
            given = Command(resume=text)
        if self.options.stream:
            # Without `subgraphs`, the models inside them would not stream.
            pieces = await self._stream(given, stream_mode=["messages", "values"], subgraphs=True)
            result = [value for inside, mode, value in pieces if mode == "values" and not inside][-1]
        else:
            result = await self._invoke(given)
        state = dict(result)
        messages = convert_to_messages(state.pop("messages", []))
        interrupts, structured = state.pop("__interrupt__", None), state.pop("structured_response", None)
        if interrupts and not self.agent.checkpointer:
            problem = msg("graph_not_resumable", "the graph was interrupted, and has no checkpointer to resume from")
            raise AgentFailure(problem)
        if self.agent.checkpointer:
            self.messages, self._state, self._interrupted = [], {}, bool(interrupts)
        else:
            self.remember(before, messages, messages[len(earlier) :])
            self._state = state
        reading = answer_reading()
        reading.asides = self._newly_said(reading, messages)
        if interrupts or structured is not None:
            if structured is not None and reading.asides and parse_json(reading.asides[-1]) == plain(structured):
                reading.asides.pop()
            return answer_of(reading, plain(interrupts[0].value if interrupts else structured), state=plain(state))
        if not messages or messages[-1].type == "human":
            raise AgentFailure(msg("graph_added_no_message", "the graph ended without adding a message"))
        # The last message has been accounted for already, unless it is a tool's.
        reply = message_text(reading if messages[-1].type == "tool" else answer_reading(), messages[-1])
        return answer_of(reading, reply, state=plain(state))

    def _newly_said(self, reading: Reading, messages: list[BaseMessage]) -> list[str]:
        """A chat shows each of the agent's messages. A resumed turn adds no message of the user's to stop at."""
        latest = takewhile(lambda m: m.type != "human" and m.id not in self._shown, reversed(messages))
        new = [message for message in latest if message.type not in ("tool", "function", "system", "remove")]
        self._shown.update(message.id for message in new if message.id)
        return [message_text(reading, message) for message in reversed(new)]

    async def _ask_chain(self, text: str, attached: Sequence[Attachment]) -> Answer:
        """It takes text, messages, or a mapping such as `input` and `chat_history`."""
        given = self._input(text, attached)
        result = _joined(self.agent, await self._stream(given)) if self.options.stream else await self._invoke(given)
        if isinstance(result, dict) and "reply" not in result:
            result = next((result[key] for key in _REPLY_KEYS if key in result), result)
        answer = result if isinstance(result, Answer) else read_answer(result)
        self.messages += [HumanMessage(chat_content(text, attached)), AIMessage(as_text(answer.reply))]
        return answer

    def _input(self, text: str, attached: Sequence[Attachment]) -> Any:
        keys, first = _input_keys(self.agent), getattr(self.agent, "first", self.agent)
        if "messages" in keys or (not keys and hasattr(first, "bind_tools")):
            messages = [*self.history_before(text), HumanMessage(chat_content(text, attached))]
            return {"messages": messages} if keys else messages
        if attached:
            raise attached[0].refused(msg("chain_takes_text", "the chain takes only text"))
        if not keys:
            self._refuse_history(msg("chain_takes_text", "the chain takes only text"))
            return text
        wanted = [key for key in keys if key not in (*_HISTORY_KEYS, "agent_scratchpad")]
        if "input" not in wanted and len(wanted) > 1:
            raise CannotTest(msg("chain_input_unknown", "the chain takes {keys}.", keys=show(wanted)) + _WRAP_IT)
        given: dict[str, Any] = {wanted[0] if len(wanted) == 1 else "input": text}
        memory = getattr(self.agent, "memory", None)
        if memory is not None:
            if not self.messages[len(self.options.history) :]:
                memory.chat_memory.add_messages(self.messages)
        elif hasattr(self.agent, "get_session_history"):
            self._refuse_history(msg("chain_keeps_history", "the chain keeps its own"))
        elif isinstance(first, BasePromptTemplate) and set(keys).isdisjoint(_HISTORY_KEYS):
            self._refuse_history(msg("chain_without_history", 'the chain has no "chat_history" in its prompt'))
        else:
            given[next((key for key in _HISTORY_KEYS if key in keys), "chat_history")] = self.history_before(text)
        return given

    def _refuse_history(self, why: Sentence) -> None:
        if self.options.history:
            raise history_refused(why + msg("play_history_as_turns", ". Play the history as turns."))


def _fields(agent: Any, schema: Any, holder: str) -> dict[str, Field]:
    """A `TypedDict` calls every key required. It is so at the start only if code reads it, and none may write it."""
    fields = dict(fields_of(schema))
    if hasattr(schema, "__required_keys__") and any(fields[key].is_required for key in fields.keys() - {"messages"}):
        source = own_source(agent)
        for key, field in fields.items():
            quoted = f"[\"']{re.escape(key)}[\"']"
            reads = re.findall(rf"{holder}\[{quoted}\](?!\s*=[^=])", source)
            mentions = re.findall(rf"{quoted}|\b{re.escape(key)}=", source)
            fields[key] = Field(field.hint, field.is_required and 0 < len(reads) == len(mentions))
    return fields


def _input_keys(agent: Any) -> list[str]:
    if hasattr(agent, "input_keys"):
        # An executor around a runnable does not know its own keys.
        return list(agent.input_keys) or ["input"]
    return [key for key in agent.get_input_jsonschema().get("properties", {}) if key != "root"]


def _joined(agent: Any, pieces: list[Any]) -> Any:
    """Pieces add up, as in LangChain itself, except that a JSON parser gives all that it has read each time."""
    if all(isinstance(piece, str | BaseMessage | None) for piece in pieces):
        reading = answer_reading()
        return answer_of(reading, "".join(text_of(reading, piece) for piece in pieces))
    if isinstance(getattr(agent, "last", None), BaseCumulativeTransformOutputParser):
        return pieces[-1]
    whole = pieces[0]
    for piece in pieces[1:]:
        try:
            whole = whole + piece
        except TypeError:
            whole = whole | piece if isinstance(whole, dict) and isinstance(piece, dict) else piece
    return whole


def _is_for_langgraph_server() -> bool:
    return any((folder / "langgraph.json").is_file() for folder in (Path.cwd(), *Path.cwd().parents))


def _needs_async(agent: Any) -> bool:
    """Blocking middleware and checkpointers refuse `ainvoke`, and async tools and nodes refuse `invoke`."""
    if type(getattr(agent, "checkpointer", None)).__name__.startswith("Async"):
        return True
    ownership = Ownership()
    for thing in reachable([agent], ownership, through_globals=False):
        if type(thing) is FunctionType and inspect.iscoroutinefunction(thing) and ownership.owns(thing):
            return True
        if type(thing).__name__ == "StructuredTool" and getattr(thing, "func", True) is None:
            return True
    return False
