"""Groups paraphrases: `fit` clusters a capped sample, and its `Grouping` then places any text."""

from towtank.production.grouping.groups import SAMPLE_SIZE, Grouping, fit
from towtank.production.grouping.meaning import AUTO

__all__ = ["AUTO", "SAMPLE_SIZE", "Grouping", "fit"]
