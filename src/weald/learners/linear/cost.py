"""Telling beforehand that a regression would be slow."""

from weald.data.dataset import Dataset

_MOST_OPERATIONS, _OPERATIONS_PER_CALL = 3e11, 2e6


def slow_regressions(data: Dataset, max_levels: int) -> list[str]:
    """Those whose one fit would take over about ten seconds, by a rough count of operations."""
    variables = data.predictors.schema.variables
    widths = [min(max_levels, max(2, len(variable.levels))) - 1 for variable in variables]
    n_equations = max(1, data.outcome.n_classes - 1)

    def fit_of(n_terms: float) -> float:
        size = n_terms * n_equations
        return (6 if data.outcome.classes else 1) * (len(data) * size**2 + size**3 + _OPERATIONS_PER_CALL)

    n_steps = min(len(widths), len(data) // 10)
    n_unscreened = len(widths) if n_equations > 1 else sum(width > 1 for width in widths) + 4
    stepwise = n_steps * n_unscreened / 2 * fit_of(sum(widths) / len(widths) * n_steps / 2)
    costs = {"glm": fit_of(sum(widths)), "stepwise": stepwise}
    return [name for name, cost in costs.items() if cost > _MOST_OPERATIONS]
