import pytest

from systemone.inputs.tables.cells import to_text
from systemone.inputs.tables.number_formats import apply_format


@pytest.mark.parametrize(
    ("value", "code", "shown", "is_identifier"),
    [
        (417, "00000", "00417", True),
        (4171234, "00000\\-0000", "00417-1234", True),
        (42, '"INV-"0000', "INV-0042", True),
        (5551234, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-1234", True),
        (2125551234, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(212) 555-1234", True),
        (0.07, "0%", "7%", False),
        (1.1, "0.00", "1.10", False),
        (1250.5, '"$"#,##0.00', "$1,250.50", False),
        (-3.75, "#,##0.00_);[Red](#,##0.00)", "(3.75)", False),
        (-5, "#,##0.00\\ [$€-407]", "-5.00 €", False),
        (1234.567, "#,##0", "1,234.567", False),
    ],
)
def test_a_number_reads_as_the_sheet_shows_it_but_is_never_rounded(
    value, code, shown, is_identifier
):
    cell = apply_format(value, code)
    assert (to_text(cell), cell.value, cell.is_identifier) == (shown, value, is_identifier)


@pytest.mark.parametrize("code", ["General", "0", "@", "0.00E+00", "# ?/?", '#,##0,"k"', ";;;"])
def test_any_other_format_leaves_the_number_as_it_is(code):
    assert apply_format(1500, code) == 1500
