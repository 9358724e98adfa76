"""From a file or frame to rows that a learner takes, beside pandas doing the same for LightGBM."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks import datasets
from benchmarks.harness import print_header, print_row, race, wanted
from weald.data.predictors import read_predictors
from weald.data.problem import prepare
from weald.data.table import to_table
from weald.settings.common import Roles

CALLS = 500


def run(arguments):
    X, y = datasets.synthetic(1_000_000)
    print_header("Input", "weald, s", "pandas, s")
    if wanted("synthetic", arguments):
        seconds, _ = race({"weald": lambda: prepare(X, y, None, Roles())}, arguments.repeats)
        print_row("1M × 28 float32 array", seconds["weald"], "")
    if wanted("flights", arguments):
        flights(arguments.repeats)
    if wanted("synthetic", arguments):
        one_row(X[:1000], y[:1000], arguments.repeats)


def flights(repeats):
    parquet = datasets.FOLDER / datasets.describe("flights")["file"]
    frame = pd.read_parquet(parquet)
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "flights.csv"
        frame.to_csv(text, index=False)
        for name, data, load in (
            ("frame", frame, pd.DataFrame),
            ("Parquet", parquet, pd.read_parquet),
            ("CSV", text, pd.read_csv),
        ):
            contenders = {
                "weald": lambda data=data: prepare(data, "late", None, Roles()),
                "pandas": lambda data=data, load=load: as_matrix(load(data)),
            }
            print_row(f"flights, {name}", *race(contenders, repeats)[0].values())


def as_matrix(frame):
    """Text as category codes, and everything as floats."""
    text = frame.select_dtypes(exclude="number")
    return frame.assign(**{name: text[name].astype("category").cat.codes for name in text}).to_numpy(
        np.float64
    )


def one_row(X, y, repeats):
    frame = pl.DataFrame(X)
    named, unnamed = (prepare(data, y, None, Roles()).layout.schema for data in (frame, X))
    print()
    print_header("One row of 28 columns", "weald, µs")
    for name, row, schema in (
        ("array", X[:1], unnamed),
        ("dict", frame.row(0, named=True), named),
        ("polars", frame[:1], named),
        ("pandas", frame[:1].to_pandas(), named),
    ):
        timer = timeit.Timer(lambda row=row, schema=schema: read_predictors(to_table(row), schema))
        print_row(name, min(timer.repeat(repeats, CALLS)) / CALLS * 1e6)
