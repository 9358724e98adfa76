"""Pictures, each as far as a finished PNG; reports; and commands, each in a new process."""

import io
import subprocess
import sys
from functools import partial

import matplotlib.pyplot as plt
import pandas as pd
import shap
from sklearn import calibration, ensemble, inspection, metrics, tree

import weald
from benchmarks.contests.fitting import ydf_forest, ydf_table

PEER_SCRIPTS = {
    "tree --max-depth 6": "from sklearn.tree import DecisionTreeClassifier as T, export_text; "
    "print(export_text(T(max_depth=6).fit(X, y)))",
    "forest --trees 50": "from sklearn.ensemble import RandomForestClassifier as F; "
    "print(F(50, n_jobs=-1, oob_score=True).fit(X, y).oob_score_)",
    "adaboost --trees 50": "from sklearn.ensemble import AdaBoostClassifier as A; "
    "print(A().fit(X, y).score(X, y))",
    "glm": "from statsmodels.discrete.discrete_model import Logit; "
    "print(Logit(y, X.assign(one=1)).fit().summary())",
}


def png(draw):
    def run():
        drawn = draw()
        figure = drawn if isinstance(drawn, plt.Figure) else plt.gcf()
        figure.savefig(io.BytesIO(), format="png", dpi=100)
        plt.close("all")

    return run


def pictures(shape):
    X, y = shape.X, shape.y
    our_tree, our_forest = weald.tree(X, y, max_leaf_nodes=16), weald.forest(X, y, n_estimators=shape.n_trees)
    their_tree = tree.DecisionTreeClassifier(max_leaf_nodes=16).fit(X, y)
    forest = ensemble.RandomForestClassifier(shape.n_trees, n_jobs=-1).fit(X, y)
    effects = partial(inspection.PartialDependenceDisplay.from_estimator, grid_resolution=50)
    peers = {
        "tree": partial(tree.plot_tree, their_tree, filled=True),
        "roc": partial(metrics.RocCurveDisplay.from_estimator, forest, X, y),
        "confusion": partial(metrics.ConfusionMatrixDisplay.from_estimator, forest, X, y),
        "calibration": partial(calibration.CalibrationDisplay.from_estimator, forest, X, y, n_bins=10),
        "effect": partial(effects, forest, X[:1000], range(4)),
        "shap": lambda: shap.plots.beeswarm(shap.TreeExplainer(their_tree)(X[:1000])[..., 1], 12, show=False),
    }
    for kind, peer in peers.items():
        ours = our_tree if kind in ("tree", "shap") else our_forest
        name = "shap" if kind == "shap" else "scikit-learn"
        yield f"picture: {kind}", {"weald": png(partial(ours.plot, kind)), name: png(peer)}


def report(shape, folder):
    """YDF's has importances and partial dependence, on 1,000 rows as weald's has."""
    ours, theirs = weald.forest(shape.X, shape.y, n_estimators=shape.n_trees), ydf_forest(shape)
    return {
        "weald": partial(ours.report, folder / "weald.html"),
        "YDF": lambda: theirs.analyze(ydf_table(shape.head(1000))).to_file(str(folder / "ydf.html")),
    }


def commands(shape, folder):
    path = str(folder / "table.csv")
    pd.DataFrame(shape.X).add_prefix("x").assign(y=shape.y).to_csv(path, index=False)
    run = partial(subprocess.run, check=True, capture_output=True)
    for command, script in PEER_SCRIPTS.items():
        ours = [sys.executable, "-m", "weald", *command.split(), path, "--y", "y"]
        theirs = f"import pandas; X = pandas.read_csv({path!r}); y = X.pop('y'); {script}"
        peer = "statsmodels" if command == "glm" else "scikit-learn"
        yield (
            f"weald {command}",
            {"weald": partial(run, ours), peer: partial(run, [sys.executable, "-c", theirs])},
        )
