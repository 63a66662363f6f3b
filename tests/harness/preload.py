"""Import, once in the fork server, what every forked run would otherwise import itself."""

import gc
import pkgutil
from importlib import import_module

import anthropic
import openai

import surveygate
from surveygate.llm.prices import compute_cost
from surveygate.llm.request import Request, TokenCounts
from surveygate.metrics.text_counts import TextCounts
from surveygate.report.html import render_html
from surveygate.results import RunResult
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import Question, Survey

for module in pkgutil.walk_packages(surveygate.__path__, "surveygate."):
    if module.name != "surveygate.__main__":
        import_module(module.name)
for name in ("jsonschema", "tabulate"):
    import_module(name)
for client_class in (openai.AsyncOpenAI, anthropic.AsyncAnthropic):
    client_class(api_key="none", base_url="http://127.0.0.1")
TextCounts([Sample.from_survey(Survey("", (Question("surveygate", "other", "other"),)))]).compute_reading_grades()
compute_cost(Request("openai", "chat", {"model": "gpt-6-luna"}), TokenCounts())
render_html(RunResult())
gc.freeze()  # so that a child's garbage collector does not copy the inherited pages
