import numpy as np
import pandas as pd
import polars as pl
import pytest

import spncompile as spn
from spncompile.learn import as_table

ROWS = 60
COLUMNS = {
    "flag": [0, 1, None] * 20,
    "grade": [2, 4, 8] * 20,
    "visits": [0, 1, 2, 3, 0] * 11 + [0, 1, 2, 3, 17],
    "weight": np.linspace(-1, 1, ROWS).tolist(),
    "colour": ["red", "green", None, "None"] * 15,
    "smoker": ["yes", "no"] * 30,
}


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, lambda c: pd.DataFrame(c).convert_dtypes()])
def test_types_are_inferred(frame):
    table = as_table(frame(COLUMNS))
    assert table.types == ["binary", "categorical", "count", "continuous", "categorical", "binary"]
    assert [column.category_names for column in table.columns[4:]] == [("None", "green", "red"), ("no", "yes")]
    assert table.columns[1].values.tolist() == [2, 4, 8]
    np.testing.assert_array_equal(table.x[:4, [0, 4]], [[0, 2], [1, 1], [np.nan, np.nan], [0, 0]])


def test_types_are_overridden_and_a_label_is_categorical():
    table = as_table(COLUMNS, {"flag": "ignore", 1: "continuous"}, label="visits")
    assert (table.types[:2], table.label) == (["continuous", "categorical"], 1)


@pytest.mark.parametrize(
    "column", [[f"p{n}" for n in range(ROWS)], list(range(1, ROWS + 1)), [None] * ROWS], ids=["text", "serial", "empty"]
)
def test_useless_columns_are_left_out_with_a_warning(column):
    with pytest.warns(spn.DataWarning, match="column 'key'"):
        assert len(as_table({"key": column} | COLUMNS).columns) == len(COLUMNS)


def test_an_ignored_column_without_a_name_keeps_its_place():
    table = as_table([[7, 1], [8, 0]], {0: "ignore"})
    circuit = table.named(spn.as_circuit(spn.Bernoulli(0.25, 0)))
    assert spn.reference.log_likelihood(circuit, [9, 1]) == pytest.approx(np.log(0.25))


def test_two_spellings_are_pointed_out():
    with pytest.warns(spn.DataWarning, match="both 'Red' and 'red'"):
        assert as_table({"colour": ["red", "Red", "blue"]}).x[:, 0].tolist() == [2, 0, 1]


def test_rare_texts_are_pooled():
    table = as_table({"town": [f"t{n}" for n in range(255)] * 3 + ["hamlet", "farm"]})
    assert table.columns[0].category_names[-1] == "(other)"
    assert table.x[-2:, 0].tolist() == [255, 255]


def test_the_split_is_a_seeded_partition():
    table = as_table(np.arange(50.0)[:, None])
    train, held_out = table.split(0.2, seed=1)
    assert (len(held_out), sorted([*train.x[:, 0], *held_out.x[:, 0]])) == (10, list(range(50)))
    assert held_out.x.tolist() == table.split(0.2, seed=1)[1].x.tolist() != table.split(0.2, seed=2)[1].x.tolist()


@pytest.mark.parametrize(
    ("data", "types", "message"),
    [
        ([], None, "the table is empty"),
        (pd.DataFrame({"a": []}), None, "the table is empty"),
        ([1, 2], None, "has 1 dimensions"),
        ([[1, 2], [3]], None, "equally long"),
        ([[1.0], [np.inf]], None, "row 2, column 0: inf"),
        ({"a": [0, 2]}, "binary", "row 2, column 'a': 2 is not 0 or 1"),
        ({"a": [0, 2.5]}, "count", "2.5 is not a whole number"),
        ({"a": [*map(str, range(30)), "3o"]}, None, "row 31, column 'a': '3o' is not a number"),
        ({"a": [1]}, {"b": "count"}, "no column named 'b'"),
        ({"a": [1]}, "real", "no column type 'real'"),
        ({"a": [1]}, "ignore", "nothing to learn from"),
    ],
)
def test_bad_tables_are_refused(data, types, message):
    with pytest.raises(spn.InputError, match=message):
        as_table(data, types)


def test_a_label_of_measurements_is_refused():
    with pytest.raises(spn.InputError, match="'price' must name classes"):
        as_table({"price": np.linspace(0, 1, 50), "size": np.ones(50)}, label="price")


def test_a_wild_value_gets_a_warning():
    with pytest.warns(spn.DataWarning, match="row 51, column 'age': -999 lies far"):
        as_table({"age": [*np.linspace(0, 1, 50), -999]})


def test_a_column_of_lists_is_refused():
    with pytest.raises(spn.InputError, match="one list of values"):
        as_table({"a": [[1], [2, 3]]})
