import pytest

from graphrec.errors import UsageError
from tests.readers.export_layouts import EXPORT_LAYOUTS, read_layout


@pytest.mark.parametrize("name", [name for name, layout in EXPORT_LAYOUTS.items() if not layout.item_column])
def test_export_loads_with_no_options(name, tmp_path):
    assert read_layout(EXPORT_LAYOUTS[name], tmp_path) == EXPORT_LAYOUTS[name]


@pytest.mark.parametrize("name", [name for name, layout in EXPORT_LAYOUTS.items() if layout.item_column])
def test_ambiguous_export_loads_with_the_option_that_its_error_names(name, tmp_path):
    layout = EXPORT_LAYOUTS[name]
    with pytest.raises(UsageError) as error:
        read_layout(layout, tmp_path)
    assert f"item={layout.item_column}" in error.value.hint
    assert read_layout(layout, tmp_path, column={"item": layout.item_column}) == layout
