"""The outcome of `cost_per_survey` where it has no value in dollars."""

from surveygate.stats.outcome import RatioOutcome


class TokenRatioOutcome(RatioOutcome):
    """Its values are output tokens plus a fifth of the input tokens, because the model is free or unpriced."""
