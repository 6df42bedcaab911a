"""How a suite's files of cases are read. Every suite has these settings, though few need the readers."""

from dataclasses import field

from towtank.core.sentences import sentence_of
from towtank.core.shape import HIDDEN, BadKey
from towtank.core.values import data_class
from towtank.files.reading import codec_named


@data_class(slots=True)
class TableSettings:
    """The keys of a suite that say how its files of cases are read."""

    columns: dict[str, str | None] = field(default_factory=dict)
    """For a file of cases: each of its own headers, with the column that it stands for, or null to leave it out."""
    encoding: str | None = None
    """That of a file of cases, such as big5, where it is neither Unicode nor GBK."""
    sheet: str | None = None
    """The one sheet of a workbook to read cases from."""
    has_judge: bool = field(default=False, metadata=HIDDEN)

    def __post_init__(self) -> None:
        try:
            codec_named(self.encoding or "utf-8")
        except ValueError as error:
            raise BadKey("encoding", sentence_of(error)) from None
        if self.columns:
            from towtank.suite.tables.columns import require_known

            require_known(self.columns.values())
