"""The surveys that the HTML report embeds. A check cannot share a module with Playwright's event loop."""

import json

from surveygate.report import html
from tests.harness.partial_harm import configure_harm, get_topic


def test_page_embeds_pairs_added_for_slice(app, model):
    configure_harm(app, model, "slice")
    result = app.run_check()
    measurements = result.comparisons[0].measurements
    data = json.loads(html.render_html(result).partition('"application/json">')[2].partition("</script>")[0])
    prompts = [data["sides"][1]["rows"][row]["prompt"] for row in data["subsets"]["slice-0"]["rows"][1]]
    assert len(data["sides"][1]["rows"]) == len(measurements.all_pairing.head) > len(measurements.pairing.head)
    assert list(map(get_topic, prompts)) == ["hr"] * measurements.analysis.slices[0].pair_count
