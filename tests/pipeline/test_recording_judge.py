"""The judge of recordings, in process, against a fake model."""

import json

from surveygate.config.load import load_config
from surveygate.pipeline.compare import compare_recordings
from tests.harness import corpus
from tests.harness.repository import CONFIG
from tests.harness.simulation import join_notes


def test_survey_with_personal_data_is_not_sent_to_the_judge(app, model):
    app.write({"surveygate.toml": f'{CONFIG}[judge]\nmodel = "openai/gpt-6-luna"\n'})
    base, head = corpus.load_surveys("v1")[:40], corpus.load_surveys("v1")[:40]
    head[0]["reply"]["title"] = "Reply to ann@example.com"
    result = compare_recordings([base, head], load_config(app.path / "surveygate.toml"), None, app.environment)
    assert model.judge_inputs
    assert "ann@example.com" not in json.dumps(model.bodies)
    assert "not sent to the judge: 1." in join_notes(result)
