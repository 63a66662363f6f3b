"""JUnit XML: one suite per comparison, with a test case for each feature, slice and other tested outcome."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from surveygate.report.causes import describe_causes
from surveygate.report.changes import Change, list_slice_changes
from surveygate.report.outcomes import describe_fault_change, describe_feature_change, format_psi
from surveygate.report.wording import describe_change, describe_slice, format_headline
from surveygate.results import ComparisonResult, RunResult
from surveygate.support.text import collapse_whitespace

_TAGS_BY_COUNT_ATTRIBUTE = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(result: RunResult) -> str:
    root = Element("testsuites", name="surveygate")
    for comparison in result.comparisons:
        if comparison.verdict != "error":
            _add_suite(root, comparison)
    if result.error or not result.comparisons:
        suite = SubElement(root, "testsuite", name="surveygate")
        _add_case(
            suite, "verdict", "error" if result.error else "skipped", str(result.error or format_headline(result))
        )
    for suite in root if result.notes else ():
        SubElement(suite, "system-out").text = "\n".join(map(collapse_whitespace, result.notes))
    for element in (root, *root):
        for attribute, tag in _TAGS_BY_COUNT_ATTRIBUTE.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _add_suite(root: Element, comparison: ComparisonResult) -> None:
    suite = SubElement(root, "testsuite", name=collapse_whitespace(comparison.name))
    if not comparison.measurements:
        result_tag = {"fail": "failure", "skipped": "skipped"}.get(comparison.verdict)
        _add_case(suite, "configuration", result_tag, " ".join(comparison.notes))
        return
    analysis = comparison.measurements.analysis
    for fault in analysis.filter_faults("worse", "expected", "better"):
        message = f"{describe_fault_change(fault)}: {fault.status}"
        _add_case(suite, fault.name, "failure" if fault.fails else None, message)
    for outcome in analysis.features:
        message = f"{outcome.status}, PSI {format_psi(outcome)}"
        if outcome.fails and comparison.verdict == "fail":
            _add_case(suite, outcome.name, "failure", f"{describe_feature_change(outcome)}: {message}")
        else:
            _add_case(suite, outcome.name, None if outcome.gated else "skipped", message)
    failure_tag = "failure" if comparison.verdict == "fail" else None
    for item in analysis.slices:
        names = ", ".join(change.name for change in list_slice_changes(item))
        message = describe_slice(item) + (f" Moved ({item.status}): {names}." if names else "")
        result_tag = failure_tag if item.fails else "skipped" if item.status == "untested" else None
        _add_case(suite, f"slice {collapse_whitespace(item.slice.name)}", result_tag, message)
    named_changes: list[tuple[str, Change]] = [
        *((f"outliers {outlier.name} {outlier.direction}", outlier) for outlier in analysis.outliers),
        *((ratio.name, ratio) for ratio in analysis.ratios),
        *((f"mean {mean.feature.name}", mean) for mean in analysis.means),
    ]
    for name, change in named_changes:
        _add_case(suite, name, failure_tag if change.fails else None, describe_change(change))
    for failure in suite.iterfind("testcase/failure"):
        failure.text = "\n".join(map(collapse_whitespace, [*describe_causes(comparison), *comparison.notes]))


def _add_case(suite: Element, name: str, result_tag: str | None, message: str) -> None:
    """`result_tag` is "failure", "error" or "skipped", or None for a passing test."""
    case = SubElement(suite, "testcase", name=name, classname=suite.attrib["name"])
    if result_tag:
        SubElement(case, result_tag, message=collapse_whitespace(message))
    else:
        SubElement(case, "system-out").text = collapse_whitespace(message)
