"""`surveygate features`: compute one row of feature values for each reply."""

from pathlib import Path

from surveygate.config.settings import Config
from surveygate.errors import InputError
from surveygate.metrics.features import list_features
from surveygate.metrics.table import MetricTable, MetricTableBuilder
from surveygate.surveys.mapping_validation import (
    invalidate_partial_surveys,
    validate_mapping_coverage,
    validate_mapping_fit,
)
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.sample import Sample


def measure_recording(recording: Path, config: Config) -> tuple[list[Sample], MetricTable, list[str]]:
    """Return the samples, their table and warnings. Raises `InputError` if the mapping loses part of the surveys."""
    warnings: list[str] = []
    parser = SurveyParser(config.mapping, config.rules.features)
    samples = read_recording(recording, parser, str(recording), warnings.append)
    replies = [sample.survey for sample in samples]
    validate_mapping_coverage(replies, replies, True)
    try:
        validate_mapping_fit(replies, (), True)
    except InputError as error:
        warnings.append(str(error))  # the table itself shows invalid replies and unknown types
    samples = invalidate_partial_surveys(samples)
    features = list_features(config.rules.features, mapped_keys=config.rules.mapped_keys)
    return samples, MetricTableBuilder(features).add_samples(samples), warnings
