"""The loops of a propensity study."""

from weald.arrays import Floats, Ints, Ints32
from weald.runtime.kernel import inlined, kernel


@kernel
def add_sums(numbers: Floats, flags: Ints32, weights: Floats, sums: Floats) -> None:
    """Add each row's weighted `numbers` to the first `sums`, and its weight to those that `flags` name."""
    for row in range(weights.size):
        weight = weights[row]
        if weight != 0:
            for j in range(numbers.shape[1]):
                sums[j] += weight * numbers[row, j]
            for j in range(flags.shape[1]):
                sums[flags[row, j]] += weight


@kernel
def combine_terms(numbers: Floats, flags: Ints32, coefficients: Floats, totals: Floats) -> None:
    """Each row's sum of terms times `coefficients`: the transpose of `add_sums`."""
    for row in range(totals.size):
        total = 0.0
        for j in range(numbers.shape[1]):
            total += coefficients[j] * numbers[row, j]
        for j in range(flags.shape[1]):
            total += coefficients[flags[row, j]]
        totals[row] = total


@kernel
def largest_gap(order: Ints32, pair: Floats, first_total: float, second_total: float) -> float:
    """The KS statistic between the two columns of weights in `pair`.

    `order` lists the rows by their value, with the bits inverted where the next row has the same value.
    """
    first_scale, second_scale = 1 / first_total, 1 / second_total
    gap = largest = 0.0
    for entry in order:
        row = entry if entry >= 0 else ~entry
        gap += pair[row, 0] * first_scale - pair[row, 1] * second_scale
        largest = max(largest, abs(gap) if entry >= 0 else 0.0)
    return largest


@kernel
def chance_of_gap(m: int, n: int, reach: int, has_left: Floats) -> float:
    """The exact chance that two samples from one distribution have a KS statistic of `reach` / mn or more.

    Merging the sorted samples is a random walk from (0, 0) to (m, n). `has_left[j]`, n + 1 ones at first, is
    the chance that a walk through (i, j) has left the band |in - jm| < reach. Only the band is visited.
    """
    for i in range(m + 1):
        low, high = max(0, (i * n - reach) // m + 1), min(n, (i * n + reach - 1) // m)
        if low > high:
            return 1.0
        previous = 1.0
        for j in range(low, high + 1):
            share = j / (i + j) if j else 0.0
            previous = has_left[j] * (1 - share) + previous * share if i + j else 0.0
            has_left[j] = previous
    return has_left[n]


@inlined
def _follow(link: Ints, place: int) -> int:
    """The first place from here that links to itself. The path is shortened on the way."""
    while link[place] != place:
        link[place] = link[link[place]]
        place = link[place]
    return place


@kernel
def match_in_turn(
    seekers: Floats,
    places: Ints,
    pool: Floats,
    caliper: float,
    is_reused: bool,
    below: Ints,
    above: Ints,
    partners: Ints,
) -> None:
    """Give each seeker in turn the nearest free members of the sorted `pool`, whose ends are infinite.

    `places` are where the seekers would be inserted. `below` and `above` start as 0, 1, ... and come to link
    past members that are taken. `partners`, (seekers, wanted), keeps -1 where none lies within the caliper.
    Every seeker gets a first partner before any gets a second.
    """
    for turn in range(partners.shape[1]):
        for seeker in range(seekers.size):
            low, high = _follow(below, places[seeker] - 1), _follow(above, places[seeker])
            for earlier in range(turn if is_reused else 0):
                low -= partners[seeker, earlier] == low
                high += partners[seeker, earlier] == high
            low_gap, high_gap = seekers[seeker] - pool[low], pool[high] - seekers[seeker]
            if min(low_gap, high_gap) <= caliper:
                nearest = low if low_gap <= high_gap else high
                partners[seeker, turn] = nearest
                if not is_reused:
                    below[nearest], above[nearest] = nearest - 1, nearest + 1
