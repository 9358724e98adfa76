"""Seconds to draw each picture of a million rows and write it as a PNG, and to write the report."""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import weald
from benchmarks.datasets import synthetic
from benchmarks.harness import print_header, print_row, race, wanted

N_ROWS = 1_000_000
SHARED = ["tree", "path", "importance", "effect", "partition", "shap"]


def run(arguments):
    X, y = synthetic(N_ROWS)
    quantity = X[:, 0] * X[:, 1] + y + np.random.default_rng(0).normal(size=N_ROWS)
    cases = {
        "boosted classes": (
            lambda: weald.boost(X, y, n_estimators=100, max_leaf_nodes=31),
            [*SHARED, "roc", "confusion", "calibration"],
        ),
        "boosted regression": (
            lambda: weald.boost(X, quantity, n_estimators=100, max_leaf_nodes=31),
            ["residuals", "qq"],
        ),
        "forest of 20,000 rows": (lambda: weald.forest(X[:20_000], y[:20_000], n_estimators=200), SHARED),
    }
    print_header("model", "picture", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        for case, (fit, kinds) in cases.items():
            if wanted(case, arguments):
                model = fit()
                work = {kind: partial(draw, model, kind) for kind in kinds}
                work["report"] = partial(model.report, Path(folder) / "report.html")
                for name, seconds in race(work, arguments.repeats)[0].items():
                    print_row(case, name, seconds)


def draw(model, kind):
    model.plot(kind).savefig(io.BytesIO(), format="png")
