"""A bug that `audit`, `sweep` or `race` found."""

from dataclasses import field
from typing import Literal, NamedTuple

from towtank.core.result import TrialResult
from towtank.core.sentences import Sentence
from towtank.core.suite import Case
from towtank.core.values import data_class

Harm = Literal["money", "leak", "wrong_answer", "crash", "delay"]
"""What the agent's user or owner suffers, the worst first."""
DEFAULTS = "defaults"
"""The id that accepts every finding that is a harmless default."""


class Observation(NamedTuple):
    """What an agent did under a probe, as in an audit's table."""

    probe: str
    seen: str
    family: str = ""
    """What went wrong around the agent. Only findings of one family can have one cause."""
    tool: str = ""
    only_reads: bool = False
    """No tool of the agent seems to write. The probed one stands for them all, since they share the harness."""
    has_no_effects: bool = False
    """Each tool on offer seems to read, or is a placeholder whose code changes nothing."""
    takes_ids: bool = True
    """Some tool has an argument that may name a record."""


@data_class(slots=True)
class Finding:
    """What goes wrong, how to bring it about, and a case that does."""

    kind: str
    case: str
    """The id of the case that it was found from, or of the probe."""
    sentence: Sentence
    how: tuple[Sentence, ...] = ()
    """The faults or the schedule that bring it about, a line each."""
    reproduction: Case | None = field(default=None, repr=False)
    """Fails now, and passes once the agent is mended."""
    trial: TrialResult | None = field(default=None, repr=False, compare=False)
    """The trial that shows it, which is stored with it."""
    id: str = ""
    """What a list of accepted findings calls it, so the same in every run. The default is `kind:case`."""
    observed: Observation | None = field(default=None, compare=False)
    harm: Harm = "crash"
    place: str = ""
    """The line in the application's own code, as `file:line`."""
    setting: str = ""
    """Where the framework does this by default, the setting that changes it."""
    remedy: Sentence | None = None
    """What the user's code should do, there or in a hand-written loop."""
    is_default: bool = False
    """It is only a default, and does little harm here."""
    again: str = ""
    """The command that finds it again, with little else to try."""
    matters_if: Sentence | None = None
    """Where it is harmless only as the application is today, the change that would end that."""
    also: "list[Finding]" = field(default_factory=list)
    """The same cause, as other tools or probes showed it."""

    def __post_init__(self) -> None:
        self.id = self.id or f"{self.kind}:{self.case}"

    @property
    def ids(self) -> list[str]:
        """Any of them accepts it."""
        return [self.id, *(other.id for other in self.also), *([DEFAULTS] if self.is_default else [])]

    @property
    def code(self) -> str:
        return self.sentence.code

    @property
    def reason(self) -> str:
        """The sentence in the reader's language, for showing."""
        return str(self.sentence)
