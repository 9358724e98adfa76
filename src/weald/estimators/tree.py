"""Single trees for scikit-learn."""

from dataclasses import dataclass

from weald.estimators.base import Classifier, Regressor, documented
from weald.settings.tree import TreeSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeClassifier(Classifier, TreeSettings):
    """A classification tree, pruned by cross-validation unless `prune=None` or a size is given.

    Examples
    --------
    >>> import weald
    >>> X, y = [[1], [2], [3], [7], [8], [9]], ["a", "a", "a", "b", "b", "b"]
    >>> weald.DecisionTreeClassifier().fit(X, y).predict([[0], [10]]).tolist()
    ['a', 'b']
    """

    _learner = "tree"


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class DecisionTreeRegressor(Regressor, TreeSettings):
    """A regression tree, pruned by cross-validation unless `prune=None` or a size is given.

    Examples
    --------
    >>> import weald
    >>> X, y = [[1], [2], [3], [7], [8], [9]], [0.0, 0.0, 0.0, 5.0, 5.0, 5.0]
    >>> weald.DecisionTreeRegressor().fit(X, y).predict([[0], [10]]).tolist()
    [0.0, 5.0]
    """

    _learner = "tree"
