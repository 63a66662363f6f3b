import pytest

from surveygate.scaffold.kinds import infer_kind_from_name


@pytest.mark.parametrize("type_name", ["multiline", "singleLine", "MULTI_LINE_TEXT"])
def test_line_count_names_are_open_ended(type_name):
    assert infer_kind_from_name(type_name) == "open_ended"
