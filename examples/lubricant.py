"""The lubricant study of Schonlau's lecture, "Statistical Learning with Boosting".

    python examples/lubricant.py lubricant.csv

The file holds Linssen's 53 measurements (Bates and Watts 1988, Nonlinear Regression Analysis and Its
Applications, table A1.8), which are not shipped with weald. Its columns are pressure, temp, log_viscosity,
viscosity, and train, which marks the lecture's 30 training rows.
"""

import sys
from statistics import median

import weald

PREDICTORS = ["temp", "pressure"]  # The third split ties between the two, and a tie goes to the first.
BOOSTING = {"preset": "stata", "n_estimators": 500, "learning_rate": 0.1, "max_leaf_nodes": 4}


def regression(path, outcome):
    return weald.glm(path, outcome, PREDICTORS, where="train")


def tree(path, n_splits):
    in_full = {"min_samples_leaf": 1, "min_samples_split": 2}
    return weald.tree(path, "viscosity", PREDICTORS, where="train", max_leaf_nodes=n_splits + 1, **in_full)


def boosted_test_mse(path, outcome, leaf_rows=1, n_seeds=51):
    """The median over seeds, since each tree sees a random half of only 30 rows."""
    options = {"where": "train", "min_samples_leaf": leaf_rows, **BOOSTING}
    fits = (weald.boost(path, outcome, PREDICTORS, random_state=seed, **options) for seed in range(n_seeds))
    return median(fit.evaluate().mse for fit in fits)


def main(path):
    print(regression(path, "viscosity"), tree(path, 3), sep="\n\n", end="\n\n")
    outcomes = ("viscosity", "log_viscosity")
    errors = {"linear regression": [regression(path, outcome).evaluate().mse for outcome in outcomes]}
    for rows in (1, 2):
        errors[f"boosting, leaves of {rows}+ rows"] = [boosted_test_mse(path, y, rows) for y in outcomes]
    print(f"{'MSE on the 23 test rows':<30}{'viscosity':>12}{'its log':>10}")
    for model, (raw, log) in errors.items():
        print(f"{model:<30}{raw / 1e8:>10.1f}e8{log:>10.2f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
