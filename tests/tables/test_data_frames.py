"""Data frames go in and come out."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import confgen

SAMPLES = confgen.Samples([[0.2, 0.9]] * 20, [[0, 1]] * 20, outputs=[["a", "b"]] * 20)
POLICY = confgen.calibrate(SAMPLES, 0.9, select=confgen.First())
NEW = {"id": [7, 3, 7, 3], "score": [0.1, 0.8, 0.5, 0.9], "output": list("wxyz"), "n": [1, 2, 3, 4]}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_the_callers_kind_of_frame_comes_back(make):
    result = POLICY.apply(given := make(NEW))
    assert type(result) is type(given)
    rows = (
        result.to_dict("list")
        if make is pd.DataFrame
        else pl.DataFrame(result.collect() if make is pl.LazyFrame else result).to_dict(
            as_series=False
        )
    )
    assert (rows["id"], rows["output"], rows["used"]) == ([7, 3], ["y", "x"], [2, 1])


def test_pandas_keeps_its_index_and_types():
    given = pd.DataFrame(NEW, index=list("pqrs")).astype({"output": "category"})
    given["when"] = pd.to_datetime(["2026-01-01"] * 4, utc=True)
    pd.testing.assert_frame_equal(POLICY.apply(given)[given.columns], given.loc[["r", "q"]])
    assert POLICY.apply(given.set_index("id")).index.tolist() == [7, 3]
    assert "id" not in POLICY.apply(given.set_index("id")).columns


def test_an_abstention_keeps_its_id_and_shows_no_output():
    policy = confgen.calibrate(SAMPLES, 0.9, select=confgen.First(exhausted="abstain"))
    result = policy.apply(pd.DataFrame(NEW | {"score": [0.1, 0.8, 0.1, 0.9], "n": [2**53 + 1] * 4}))
    assert result["n"].tolist() == [pd.NA, 2**53 + 1]
    assert (result["id"].tolist(), result["abstained"].tolist()) == ([7, 3], [True, False])
    assert result["output"].isna().tolist() == [True, False]


def test_lists_in_a_frame_and_a_matrix_of_scores():
    nested = pd.DataFrame({"score": [[0.1, 0.5], [0.8, 0.9]], "output": [["w", "y"], ["x", "z"]]})
    assert POLICY.apply(nested)["output"].tolist() == ["y", "x"]
    assert POLICY.apply(pd.DataFrame([[0.1, 0.5], [0.8, 0.9]])).used.tolist() == [2, 1]


@pytest.mark.parametrize("library", ["polars", "pandas", "pyarrow"])
def test_samples_become_a_frame_that_every_verb_takes(library):
    frame = SAMPLES.to_frame(library)
    assert confgen.calibrate(frame, 0.9, select="first").threshold == POLICY.threshold
    assert confgen.evaluate(frame, 0.8, splits=2).table["admissibility"][0] == 1
    assert not confgen.audit(POLICY, frame).alarm


def test_samples_are_sliced_and_summed_up():
    data = confgen.read(NEW | {"admissible": [0, 1, 1, 1]})
    assert (
        data[1].to_frame()["output"].to_list()
        == data[-1:].to_frame()["output"].to_list()
        == ["x", "z"]
    )
    assert [one.ids[0] for one in data] == data[np.array([True, True])].ids.tolist() == ["7", "3"]
    assert data.summary() == {
        "examples": 2,
        "items": 4,
        "shortest": 2,
        "longest": 2,
        "unlabelled": 0,
        "right": 0.75,
        "first_right": 0.5,
        "any_right": 1,
    }
