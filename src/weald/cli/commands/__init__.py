"""One module for each command, with `add_arguments(parser)` and `run(arguments)`.

They are listed here so that `weald --help` need import none of them.
"""

COMMANDS = {
    "boost": "Fit gradient-boosted trees.",
    "tree": "Grow a classification or regression tree, and prune it by cross-validation.",
    "forest": "Fit a random forest, or bagged trees.",
    "adaboost": "Fit AdaBoost to a class, on stumps or deeper trees.",
    "glm": "Fit a linear, logistic, Poisson or multinomial regression, stepwise if asked.",
    "compare": "Fit several learners on the same rows, and score them on rows that none has seen.",
    "tune": "Search a learner's settings by cross-validation, and score the winner on untouched rows.",
    "propensity": "Balance treated and untreated rows by propensity scores, and estimate the effect.",
    "predict": "Predict with a saved model: a row out for each row in, in the same order.",
    "evaluate": "Score a saved model on rows whose outcome is known.",
    "explain": "Draw pictures of a saved model, as PNG, SVG or PDF, or write its report.",
    "show": "Print the summary of a saved model.",
    "export": "Write a saved model as ONNX or SQL, to predict without weald.",
}
