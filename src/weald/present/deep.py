"""The parts that the summaries of trees, forests and AdaBoost share."""

from typing import Any

from weald.model.ensemble import Ensemble
from weald.model.fitted import Fitted
from weald.present.common import influence_blocks, outcome_phrase, rows_phrase
from weald.present.document import Document, Grid, Line, Title
from weald.present.evaluation import metric_label, score_text

_IMPURITIES = {"gini": "Gini impurity", "squared_error": "sum of squares", "poisson": "deviance"}


def title_of(name: str, fitted: Fitted[Ensemble, Any]) -> Title:
    layout = fitted.layout
    return Title(f"{name} for {outcome_phrase(layout.outcome)}", rows_phrase(fitted.rows, len(layout.schema)))


def score_blocks(scores: dict[str, dict[str, float]]) -> Document:
    if not scores:
        return []
    rows = [[which, *(score_text(*pair) for pair in values.items())] for which, values in scores.items()]
    return [Line(), Grid(["", *map(metric_label, next(iter(scores.values())))], rows)]


def gain_blocks(fitted: Fitted[Ensemble, Any]) -> Document:
    names, criterion = fitted.layout.schema.names, str(fitted.settings.get("criterion"))
    heading = f"Influence, % of the fall in {_IMPURITIES.get(criterion, criterion)}"
    blocks = influence_blocks(heading, names, fitted.predictor.influence(len(names)))
    return [Line(), *blocks] if blocks else []
