"""What a propensity study found. Arrays have an entry for each row that was used, or for each term."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from weald.arrays import Bytes, Floats, Ints
from weald.settings.base import Label

IMBALANCE_LIMIT = 0.1
"""The customary size of a standardised difference that deserves attention."""

Method = Literal["unadjusted", "weighted", "doubly robust"]
Measure = Literal["difference", "risk difference", "risk ratio", "odds ratio"]


class Term(NamedTuple):
    """A row of the balance table: a number, one level of a category, or a covariate's being missing."""

    covariate: str
    kind: Literal["number", "binary", "date", "level", "missing"]
    level: str | None = None

    @property
    def label(self) -> str:
        if self.kind == "missing":
            return f"{self.covariate} is missing"
        return self.covariate if self.level is None else f"{self.covariate} = {self.level}"

    @property
    def is_a_share(self) -> bool:
        return self.kind in ("binary", "level", "missing")


@dataclass(frozen=True)
class Balance:
    """How two weighted groups differ on each term. What is undefined, for want of any spread, is NaN.

    `p` tests the means, or all the levels of a category at once; `ks_p` tests the distributions.
    """

    treated_mean: Floats
    control_mean: Floats
    treated_sd: Floats
    control_sd: Floats
    smd: Floats
    ks: Floats
    p: Floats
    ks_p: Floats


@dataclass(frozen=True)
class Comparison:
    """Two arms, by their positions in `Period.arms`, before and after weighting."""

    treated: int
    control: int
    before: Balance
    after: Balance


@dataclass(frozen=True)
class Arm:
    """`largest` are its ten largest weights, and `largest_share` is their part of its total weight."""

    label: Label
    rows: int
    rows_kept: int
    effective_size: float
    largest: list[float]
    largest_share: float


@dataclass(frozen=True)
class Search:
    """A boosted model's stopping criterion at the rounds where it was measured, and the round chosen."""

    label: str
    rounds: Ints
    criterion: Floats
    chosen: int
    at_limit: bool = False


@dataclass(frozen=True)
class Scores:
    """Each row's probability of each arm, (rows, arms), and how it came about.

    `influence` has a percentage for each covariate, if trees were grown. `calibration` is the stopping
    criterion before and after the linear correction, if one was made. `settings` are those that were "auto".
    """

    learner: str
    probability: Floats
    searches: list[Search] = field(default_factory=list)
    influence: Floats | None = None
    calibration: tuple[float, float] | None = None
    settings: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Overview:
    """One weighting in a line: its effective size by arm, and its balance over all terms and pairs."""

    weighting: str
    effective_sizes: list[float]
    mean_smd: float
    max_smd: float
    mean_ks: float
    max_ks: float


@dataclass(frozen=True)
class Period:
    """One assignment of a treatment. `arm` gives each row's position in `arms`: of two, the treated is 1.

    `scores` is None when the weights were made elsewhere. `overviews` has the unweighted rows, then the
    study's own learner, then any others that were asked for.
    """

    treatment: str
    covariates: list[str]
    arms: list[Arm]
    arm: Bytes
    scores: Scores | None
    weights: Floats
    terms: list[Term]
    comparisons: list[Comparison]
    overviews: list[Overview]
    notes: list[str] = field(default_factory=list)

    @property
    def learner(self) -> str:
        return self.scores.learner if self.scores else "given"


@dataclass(frozen=True)
class Findings:
    """A whole study. It has one period unless the treatment changes over time.

    `stop` names the criterion of the searches, such as "es.mean". `weights` are the final ones: over time,
    the product of the periods'. A note that starts with "warning: " is one.
    """

    estimand: str
    stop: str
    periods: list[Period]
    weights: Floats
    notes: list[str]


@dataclass(frozen=True)
class Estimate:
    """A row of the effect table, for the arm `treated` against the arm `control`.

    The means are the outcome's under each arm. The `se` of a ratio is that of its logarithm.
    """

    method: Method
    measure: Measure
    treated: Label
    control: Label
    treated_mean: float
    control_mean: float
    estimate: float
    se: float
    ci_low: float
    ci_high: float
    p: float


@dataclass(frozen=True)
class Effects:
    """`outcome` is its name, with the event if it is a yes or no. `method` is that of the headline."""

    outcome: str
    method: Method
    estimates: list[Estimate]
    outcome_sd: float
    n_clusters: int | None
    notes: list[str]

    @property
    def headline(self) -> list[Estimate]:
        """The difference by the best method, for each pair of arms."""
        return [row for row in self.estimates if row.method == self.method and "difference" in row.measure]
