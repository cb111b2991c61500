"""Tables as files: text stays text, and nobody's own file is replaced."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chi_pk as chi

TEXTS = ["=1+1", "@SUM(A1)", "#N/A", "-2", r"\input{x} 5% & a_b", "[3pt]"]
TABLE = pd.DataFrame({"=x": TEXTS, "y": [1 / 3, -2, np.nan, 123456.7, 1e-7, 0]}, TEXTS)


def test_text_is_no_formula_in_csv(tmp_path):
    chi.write_table(TABLE, path := tmp_path / "table.csv")
    read = pd.read_csv(path)
    assert list(read) == ["name", "'=x", "y"]
    assert read["name"][:2].tolist() == read["'=x"][:2].tolist() == ["'=1+1", "'@SUM(A1)"]
    np.testing.assert_allclose(read["y"], TABLE["y"])


def test_text_is_no_formula_in_a_workbook(tmp_path):
    ids = pd.Series([2**62, 7], name="ID")
    chi.write_table({"texts": TABLE, "ids": ids}, path := tmp_path / "table.xlsx")
    book = openpyxl.load_workbook(path)
    for column, header in zip("AB", ["name", "=x"], strict=True):
        cells = [(cell.value, cell.data_type) for cell in book["texts"][column]]
        assert cells == [(text, "s") for text in (header, *TEXTS)]
    assert book["texts"]["C2"].value == pytest.approx(1 / 3, rel=1e-15)
    assert [cell.value for cell in book["ids"]["A"]] == ["ID", str(2**62), 7]


def test_latex_is_escaped_and_rounded(tmp_path):
    chi.write_table(
        TABLE.set_index("=x").rename(columns={"y": "a_{b}"}), path := tmp_path / "t.tex"
    )
    lines = path.read_text().splitlines()
    assert lines[1:4] == [r"\begin{tabular}{lr}", r"\toprule", r"=x & a\_\{b\} \\"]
    assert lines[5:11] == [
        r"=1+1 & 0.3333 \\",
        r"@SUM(A1) & -2 \\",
        r"\#N/A &  \\",
        r"-2 & 123457 \\",
        r"\textbackslash{}input\{x\} 5\% \& a\_b & 1e-07 \\",
        r"{[}3pt] & 0 \\",
    ]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.text("\\{}$&#^_~%[*\n\x00 a", min_size=1, max_size=12))
def test_no_text_leaves_its_cell_in_latex(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.tex"
    chi.write_table(pd.DataFrame({text: [text]}), path, overwrite=True)
    lines = path.read_text().splitlines()
    assert len(lines) == 8 and lines[3] == lines[5]
    plain = re.sub(r"\\text[a-z]+\{\}|\\[{}$&#_%]|\{[\[*]\}", "", lines[5].removesuffix(r"\\"))
    assert set(plain) <= set(" a")


@pytest.mark.parametrize("ending", ["csv", "xlsx", "tex"])
def test_only_an_earlier_table_is_replaced_and_only_if_asked(tmp_path, ending):
    chi.write_table(TABLE, path := tmp_path / f"table.{ending}")
    with pytest.raises(ValueError, match="exists already"):
        chi.write_table(TABLE, path)
    chi.write_table(TABLE, path, overwrite=True)
    getattr(TABLE, {"csv": "to_csv", "xlsx": "to_excel", "tex": "to_latex"}[ending])(path)
    theirs = path.read_bytes()
    with pytest.raises(ValueError, match="not replaced"):
        chi.write_table(TABLE, path, overwrite=True)
    assert path.read_bytes() == theirs


@pytest.mark.parametrize(
    ("table", "name", "cause"),
    [
        (TABLE, "a.doc", "must end in"),
        ({"a": TABLE}, "a.csv", "DataFrame"),
        ({"a/b": TABLE}, "a.xlsx", "Sheets"),
    ],
)
def test_a_wrong_table_or_name_is_refused(tmp_path, table, name, cause):
    with pytest.raises(ValueError, match=cause):
        chi.write_table(table, tmp_path / name)
    assert not list(tmp_path.iterdir())
