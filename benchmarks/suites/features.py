"""Every feature but boosting's fit, beside its best peer, on tables of many shapes.

`--only` takes parts (fitting, explaining, choosing, showing, growth), and within the first two, shapes.
"""

import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import weald
from benchmarks.contests import choosing, explaining, fitting, showing
from benchmarks.contests.shapes import SHAPES, numbers
from benchmarks.harness import print_header, print_row, race, wanted

SMALL = "2,000 × 20"


def run(arguments):
    warnings.simplefilter("ignore")
    by_shape = {
        "fitting": (
            lambda shape: shape,
            {
                "Tree": fitting.single_tree,
                "Forest": fitting.forest,
                "AdaBoost": fitting.adaboost,
                "glm": fitting.regression,
            },
        ),
        "explaining": (
            explaining.Models,
            {
                "SHAP": explaining.shap_values,
                "SHAP, one row": partial(explaining.shap_values, n_rows=1),
                "Permutation": explaining.permutation,
                "Partial dependence": explaining.dependence,
            },
        ),
    }
    for part, (prepare, contests) in by_shape.items():
        if names := [name for name in SHAPES if wanted(f"{part}:{name}", arguments)]:
            print_header("Shape", *contests)
            for name in names:
                subject = prepare(SHAPES[name]())
                print_row(name, *(outcome(contest(subject), arguments) for contest in contests.values()))
            print()
    for part, contests in {"choosing": choosing_contests, "showing": showing_contests}.items():
        if wanted(part, arguments):
            print_header("Work", "weald, and the best peer")
            for name, contenders in contests():
                print_row(name, outcome(contenders, arguments))
            print()
    if wanted("growth", arguments):
        growth(arguments)


def outcome(contenders, arguments):
    """weald's time, and the best peer's as a multiple of it. Quick contests are repeated more often."""
    if contenders is None:
        return ""
    contenders["weald"]()
    seconds, results = race(contenders, 1)
    best = min(list(seconds)[1:], key=seconds.get)
    if isinstance(results["weald"], list) and results["weald"] != results[best]:
        raise AssertionError(f"The contenders disagree: {results}")
    limit = min(max(2 * seconds[best], 0.02), 1)  # A short first run is mostly warming up.
    close = {name: contenders[name] for name in seconds if name == "weald" or seconds[name] < limit}
    repeats = arguments.repeats * (10 if seconds[best] < 0.01 else 1) - 1
    seconds |= {name: min(seconds[name], again) for name, again in race(close, repeats)[0].items()}
    ours = seconds.pop("weald")
    best = min(seconds, key=seconds.get)
    return f"{duration(ours)}, {seconds[best] / ours:.1f}x {best}"


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.2g} ms"


def choosing_contests():
    small = SHAPES[SMALL]()
    yield "stepwise, logistic, 400 × 60", choosing.stepwise("binomial", 400, 60)
    yield "stepwise, linear, 400 × 60", choosing.stepwise("gaussian", 400, 60)
    yield "stepwise, 5 classes, 2,000 × 20", choosing.stepwise("multinomial", 2000, 20)
    yield "stepwise, logistic, 5,000 × 20 of 8 levels", choosing.stepwise("binomial", 5000, 20, 8)
    yield f"compare, four learners, {SMALL}", choosing.comparison(small)
    yield f"tune a forest, {SMALL}", choosing.forest_search(small)
    for name in ("heart", "spam", "california"):
        yield f"tune boosting, {name}", choosing.boosting_search(name)


def showing_contests():
    small, larger = SHAPES[SMALL](), numbers(20_000, 20, 10)
    models = explaining.Models(small)
    yield "SHAP interactions", explaining.shap_values(models, interactions=True)
    yield "drop importance", explaining.dropping(models)
    yield from explaining.forests(small)
    yield from showing.pictures(small)
    with tempfile.TemporaryDirectory() as folder:
        yield "report of a forest", showing.report(small, Path(folder))
        yield from showing.commands(larger, Path(folder))


def growth(arguments):
    """How many times the time, and the peak memory, with ten times the rows, columns or trees."""
    sizes = {"": (5000, 10, 5), "rows": (50_000, 10, 5), "columns": (5000, 100, 5), "trees": (5000, 10, 50)}
    costs = {}
    for larger, size in sizes.items():
        work = _growing_work(numbers(*size))
        race(work, 1)
        seconds = race(work, arguments.repeats)[0]
        costs[larger] = {name: (seconds[name], _peak_bytes(work[name])) for name in work}
    base = costs.pop("")
    print_header("Work", "5,000 × 10, 5 trees", *(f"10x the {larger}" for larger in costs))
    for name, (taken, peak) in base.items():
        ratios = (f"{each[name][0] / taken:.1f}x, {each[name][1] / peak:.1f}x" for each in costs.values())
        print_row(name, f"{duration(taken)}, {peak / 1e6:.1f} MB", *ratios)


def _peak_bytes(work):
    """Kernels cannot allocate, so Python sees all that they use."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _growing_work(shape):
    X, y, trees = shape.X, shape.y, {"n_estimators": shape.n_trees}
    forest, boosted = weald.forest(X, y, **trees), weald.boost(X, y, max_leaf_nodes=31, **trees)
    return {
        "tree, pruned by cross-validation": partial(weald.tree, X, y),
        "forest": partial(weald.forest, X, y, **trees),
        "forest of depth 3": partial(weald.forest, X, y, max_depth=3, **trees),
        "AdaBoost": partial(weald.adaboost, X, y, **trees),
        "glm": partial(weald.glm, X, y),
        "stepwise by BIC": partial(weald.glm, X, y, select="forward", criterion="bic"),
        "out-of-bag importance": partial(forest.importance, "permutation"),
        "permutation importance": partial(boosted.importance, "permutation", X, y=y, n_repeats=1),
        "SHAP": partial(boosted.shap, X),
        "partial dependence": partial(boosted.partial_dependence, 0, X),
    }
