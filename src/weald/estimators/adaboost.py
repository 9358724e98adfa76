"""AdaBoost for scikit-learn."""

from dataclasses import dataclass

from sklearn.utils.validation import check_is_fitted

from weald.arrays import Floats
from weald.estimators.base import Classifier, documented
from weald.settings.adaboost import AdaBoostSettings


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(Classifier, AdaBoostSettings):
    """AdaBoost.M1, or for three classes or more SAMME.

    Examples
    --------
    >>> import weald
    >>> X, y = [[1], [2], [3], [7], [8], [9]], ["a", "a", "a", "b", "b", "b"]
    >>> weald.AdaBoostClassifier().fit(X, y).predict([[0], [10]]).tolist()
    ['a', 'b']
    """

    _learner = "adaboost"

    @property
    def estimator_weights_(self) -> Floats:
        """Each tree's vote."""
        check_is_fitted(self)
        return self.model_.tree_weights

    @property
    def estimator_errors_(self) -> Floats:
        """Each tree's weighted error."""
        check_is_fitted(self)
        return self.model_.tree_errors
