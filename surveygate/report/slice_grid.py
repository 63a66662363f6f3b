"""The grid of slices by metric in the HTML report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from surveygate.metrics.columns import Floats
from surveygate.report.changes import list_slice_changes
from surveygate.results import Measurements
from surveygate.stats.outcome import FaultOutcome, FeatureOutcome, SliceOutcome
from surveygate.support.text import format_number

type _Outcome = FeatureOutcome | FaultOutcome


class GridCell(NamedTuple):
    text: str
    change: _Outcome | None  # set if the metric moved in the slice


class GridRow(NamedTuple):
    slice_index: int  # in `AnalysisResult.slices`
    outcome: SliceOutcome
    cells: list[GridCell]


def build_slice_grid(measurements: Measurements) -> tuple[list[str], list[GridRow]]:
    """Return the metrics' titles and one row per slice. What moved comes first, and untested slices last."""
    analysis = measurements.analysis
    slices = sorted(
        enumerate(analysis.slices),
        key=lambda item: (not item[1].is_specific, not item[1].fails, item[1].status == "untested"),
    )
    changes = [change for _, outcome in slices for change in list_slice_changes(outcome)]
    features = (outcome for outcome in analysis.features if outcome.feature.scale != "terms")
    columns = {_get_title(outcome): outcome for outcome in (*changes, *analysis.list_moved_features(), *features)}
    rows = [GridRow(index, item, _build_cells(measurements, item, list(columns.values()))) for index, item in slices]
    return list(columns), rows


def _get_title(outcome: _Outcome) -> str:
    return outcome.feature.title if isinstance(outcome, FeatureOutcome) else f"Surveys with {outcome.fault.label}"


def _build_cells(measurements: Measurements, outcome: SliceOutcome, columns: Sequence[_Outcome]) -> list[GridCell]:
    """As in the test, a mean leaves out invalid replies and, if the samples are paired, their partners."""
    tables, all_rows = measurements.all_tables, [np.array(rows, int) for rows in outcome.rows]
    masks = [table.valid[rows] for table, rows in zip(tables, all_rows, strict=True)]
    masks = [masks[0] & masks[1]] * 2 if measurements.analysis.paired else masks
    valid_rows = [rows[mask] for rows, mask in zip(all_rows, masks, strict=True)]
    changes, cells = {_get_title(change): change for change in list_slice_changes(outcome)}, []
    for column in columns:
        change = changes.get(_get_title(column))
        if isinstance(column, FaultOutcome):
            sides = [np.minimum(table.get_numeric_column(column.fault).values, 1.0) for table in tables]
            side_rows, is_proportion = valid_rows, True
        elif column.feature.scale == "terms":
            cells.append(GridCell("changed" if change else "–", change))
            continue
        else:
            sides = [table.columns[column.name] for table in tables]
            side_rows = all_rows if column.feature.is_invalid_reply else valid_rows
            is_proportion = column.feature.scale == "share"
        means = (_format_mean(side[rows], is_proportion) for side, rows in zip(sides, side_rows, strict=True))
        cells.append(GridCell(" → ".join(means).replace("– → –", "–"), change))
    return cells


def _format_mean(values: Floats, is_proportion: bool) -> str:
    if not len(values := values[~np.isnan(values)]):
        return "–"
    mean = float(values.mean())
    return f"{mean:.0%}" if is_proportion else format_number(mean, 2 if abs(mean) < 1 else 1)
