"""A CI gate for drift in surveys that a language model writes."""

from surveygate.api import Result, check, compare, inspect, replay
from surveygate.support.version import VERSION as __version__

__all__ = ["Result", "__version__", "check", "compare", "inspect", "replay"]
