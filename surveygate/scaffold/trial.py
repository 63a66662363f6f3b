"""Run the trial of `init`, and reject a driver or a captured request that yields no survey."""

import re

from surveygate.config.settings import Config
from surveygate.errors import InputError, MissingKeyError, RunAbortedError, SurveygateError
from surveygate.llm.options import RunOptions
from surveygate.scaffold.console import InitOptions
from surveygate.scaffold.layout import infer_layout
from surveygate.scaffold.mapping import extract_documents
from surveygate.sources.project import Project
from surveygate.support.text import collapse_whitespace
from surveygate.surveys.expressions import compile_expression, try_search
from surveygate.surveys.mapping import ensure_list
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.survey import Survey
lazy from surveygate.pipeline.smoke_test import TrialReplies, generate_trial_replies

type TrialResult = TrialReplies | SurveygateError

FIRST_CALL_WARNING = (
    "Capture gates only the first call to a model. If a survey takes several calls, an edit to a later one would "
    "pass: gate the whole generator with `surveygate init --command 'COMMAND'` instead."
)
_QUESTION_KEY = re.compile(r"(?:question(?:s|_?text)?|fields|options|choices)(?:\[])?$", re.IGNORECASE)
_DRIVER_HINT = "The command must read a user prompt on standard input, and print the survey as JSON."


def run_trial(project: Project, config: Config, options: InitOptions) -> TrialResult:
    """Return the replies, or an error that `init` only reports. Raise if `init` must write nothing."""
    has_driver = options.command is not None or options.capture is not None
    hint = _DRIVER_HINT if options.capture is None else FIRST_CALL_WARNING
    try:
        trial = generate_trial_replies(project, RunOptions(options.environment))
    except MissingKeyError as error:
        return error
    except SurveygateError as error:
        # A captured request has shown that its driver runs, so a provider's failure is no reason to discard it.
        has_no_survey = str(error).startswith("No reply was complete")
        if options.command is None and not (has_driver and has_no_survey):
            return error
        error_type = RunAbortedError if isinstance(error, RunAbortedError) else InputError
        raise error_type(f"Nothing was written, because the trial failed. {error}\n{hint}") from None
    if has_driver and not any(_contains_survey(text, config) for text in trial.texts):
        subject = "the command printed" if options.capture is None else "the captured request yielded"
        excerpt = f' The first reply is: "{collapse_whitespace(trial.texts[0], 200)}"' * trial.include_excerpts
        raise InputError(
            f"Nothing was written, because {subject} no survey for {len(trial.texts)} trial prompts.{excerpt}\n"
            f"{hint} If that reply is a survey, pass --no-trial, and write [survey] in the config yourself."
        )
    return trial


def _contains_survey(reply: str, config: Config) -> bool:
    """Return whether `reply` has questions. A list of titled objects is not enough, because an outline is one too."""
    survey = SurveyParser(config.mapping).parse_reply(reply)
    if isinstance(survey, Survey) and not survey.unmapped_parts:
        return True
    if not (mapping := infer_layout(documents := extract_documents([reply]))):
        return False
    items = ensure_list(try_search(compile_expression(mapping.questions), documents[0]))
    texts = [str(try_search(compile_expression(mapping.text), item)).rstrip() for item in items]
    keys = [mapping.questions, *(key for item in items if isinstance(item, dict) for key in item)]
    return (
        bool(mapping.type)
        or any(text.endswith(("?", "？", "؟")) for text in texts)
        or any(map(_QUESTION_KEY.search, keys))
    )
