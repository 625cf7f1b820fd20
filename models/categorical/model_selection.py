"""Model selection for a latent class model.

ART1 proposes many categories. Its fast learning erodes a template with every noisy bit, so the proposals only
initialize EM, and classes are then pruned by penalised likelihood.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from ..arrays import Float32Array, FloatArray
from ..art.kernels import categorize_patterns
from ..bitsets import pack_bits
from .one_hot import OneHotLayout

MAX_CATEGORIES = 64  # The buffer then holds 32 events of each.
N_PROPOSALS = 10  # From all events, and again from those that fit worst, where a small new group hides.
WORST_FIT_FRACTION = 0.1  # The share of events that count as fitting worst.
VIGILANCES = (0.3, 0.5, 0.7, 0.85, 1.0)
MIN_MEMBERS = 4.0  # Fewer cannot show a rate.
# The minimum mean responsibility of a class for its members. Two halves of one class have 0.5.
MIN_CERTAINTY = 0.65

# In nats. A class fitted to noise gains up to about one for each free rate.
PENALTY_PER_RATE = 1.5
HYSTERESIS = 0.35  # The fraction of the class penalty by which a new fit must exceed the current one.
MIN_NAMING_PRESENCE = 0.95  # The share of events that must have a field for it to name the classes.
MERGE_STEPS = 6  # Of EM, after two classes are joined.
QUICK_STEPS, FULL_STEPS, EM_TOLERANCE = 3, 40, 0.3  # EM iteration limits, and the gain at which EM stops.


@dataclass(frozen=True)
class LatentClassFit:
    rates: FloatArray  # Levels x classes.
    shares: FloatArray
    responsibilities: Float32Array  # Classes x rows.
    log_likelihoods: Float32Array  # Each row's log-likelihood.

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def certainty(self) -> Float32Array:
        """For each class, the mean probability that its members give it."""
        return np.asarray((self.responsibilities**2).sum(axis=1) / self.responsibilities.sum(axis=1))


class LatentClassSelector:
    def __init__(self, rows: Float32Array, layout: OneHotLayout) -> None:
        """`rows` has a 1 for each level that an event takes."""
        self._rows, self._layout = rows, layout
        counts = rows.sum(axis=0, dtype=np.float64)[:, None]
        self._prior = (counts + 0.1) / layout.sum_by_field(counts + 0.1)
        free_rates = max(1, int((counts >= MIN_MEMBERS).sum()) - len(layout.first_levels))
        self.class_penalty = PENALTY_PER_RATE * free_rates + math.log(len(rows))
        self.null_model = self._run_em(np.ones((1, len(rows)), np.float32), 1)

    def refine_classes(self, rates: FloatArray, shares: FloatArray) -> LatentClassFit:
        """Fit the existing classes to these rows, dropping those with fewer than MIN_MEMBERS."""
        if not len(shares):
            return self.null_model
        return self._fit_to_convergence(self._run_e_step(rates, np.maximum(shares, 0.01)))

    def select_classes(self, current: LatentClassFit, rng: np.random.Generator) -> LatentClassFit:
        """Return the best fit that is reachable from `current` and ART1's proposals."""
        worst = np.argsort(current.log_likelihoods, kind="stable")[
            : max(2 * N_PROPOSALS, int(WORST_FIT_FRACTION * len(self._rows)))
        ]
        all_rows = np.arange(len(self._rows))
        proposed = np.vstack([self._propose_classes(rng.permutation(rows)) for rows in (all_rows, worst)])
        rates = np.hstack([current.rates, self._estimate_rates(proposed)])
        uniform_shares = np.full(rates.shape[1], 1 / rates.shape[1])
        classes = self._run_em(self._run_e_step(rates, uniform_shares).responsibilities, 3 * QUICK_STEPS)
        best = classes
        while len(classes) > 1 and (len(classes) >= len(best) - 1 or len(best) > MAX_CATEGORIES):
            classes = self._drop_weakest_class(classes)
            if self._score_fit(classes) >= self._score_fit(best) or len(best) > MAX_CATEGORIES:
                best = classes
        best = self._fit_to_convergence(best)
        # Before convergence, the halves of one class look distinct. Afterwards, merging them may score
        # higher.
        while len(best) > 1:
            candidates = self._drop_weakest_class(best), self._drop_class(best, int(best.certainty.argmin()))
            smaller = max(map(self._fit_to_convergence, candidates), key=self._score_fit)
            if self._score_fit(smaller) < self._score_fit(best):
                break
            best = smaller
        return self.prefer_current(best, current)

    def prefer_current(self, candidate: LatentClassFit, current: LatentClassFit) -> LatentClassFit:
        is_better = self._score_fit(candidate) > self._score_fit(current) + HYSTERESIS * self.class_penalty
        return candidate if is_better else current

    def compute_explained_entropy(self, classes: LatentClassFit) -> float:
        """Return the share of the fields' total entropy that the classes save."""
        return float(1 - classes.log_likelihoods.sum() / self.null_model.log_likelihoods.sum())

    def compute_naming_information(self, classes: LatentClassFit) -> float:
        """Return the largest share of the classes' entropy that knowing one field removes."""
        counts = self._count_levels(classes)
        totals, sizes = counts.sum(axis=0), classes.shares * len(self._rows)
        by_level = special.xlogy(totals, totals) - special.xlogy(counts, counts).sum(axis=0)
        remaining = np.add.reduceat(by_level, self._layout.first_levels)
        is_complete = np.add.reduceat(totals, self._layout.first_levels) >= MIN_NAMING_PRESENCE * len(
            self._rows
        )
        entropy = -special.xlogy(sizes, classes.shares).sum()
        return float(1 - remaining[is_complete].min(initial=entropy) / entropy)

    def build_levels(self, finest: LatentClassFit) -> list[LatentClassFit]:
        """Return fits with 1 to len(`finest`) classes. Each joins the pair of the next that costs least."""
        levels = [finest]
        while len(classes := levels[-1]) > 2:
            counts = self._count_levels(classes)
            first, second = np.triu_indices(len(classes), 1)
            entropies = self._compute_entropies(counts)
            losses = (
                self._compute_entropies(counts[first] + counts[second]) - entropies[first] - entropies[second]
            )
            responsibilities = classes.responsibilities.copy()
            responsibilities[first[losses.argmin()]] += responsibilities[second[losses.argmin()]]
            levels.append(
                self._run_em(np.delete(responsibilities, second[losses.argmin()], axis=0), MERGE_STEPS)
            )
        if len(levels) > 2:
            levels[-1] = max([levels[-1], *self._bisect_classes(levels[-3])], key=self._score_fit)
        return [self.null_model, *levels[::-1]] if len(finest) > 1 else levels

    def _bisect_classes(self, classes: LatentClassFit) -> Iterator[LatentClassFit]:
        """Fit each division of `classes` in two. Greedy merging often misses the best one."""
        for mask in range(1, 2 ** (len(classes) - 1)):
            is_first = mask >> np.arange(len(classes)) & 1
            sides = np.array([is_first, 1 - is_first], np.float32)
            yield self._run_em(sides @ classes.responsibilities, FULL_STEPS)

    def _count_levels(self, classes: LatentClassFit) -> FloatArray:
        return (classes.responsibilities @ self._rows).astype(np.float64)

    def _compute_entropies(self, counts: FloatArray) -> FloatArray:
        """Return the negative log-likelihood of each class's members. `counts` is classes x levels."""
        totals = np.add.reduceat(counts, self._layout.first_levels, axis=1)
        return np.asarray(
            special.xlogy(totals, totals).sum(axis=1) - special.xlogy(counts, counts).sum(axis=1)
        )

    def _score_fit(self, classes: LatentClassFit) -> float:
        return float(classes.log_likelihoods.sum(dtype=np.float64)) - self.class_penalty * len(classes)

    def _propose_classes(self, rows: np.ndarray) -> Float32Array:
        """The members of ART1's largest categories, at the lowest vigilance that makes plenty."""
        # A level that most events take, such as a tag's absence, would make every event match every template.
        patterns = pack_bits((self._rows[rows] > 0) & (self._prior[:, 0] < 0.75))
        for vigilance in VIGILANCES:
            categories = categorize_patterns(patterns, vigilance) + 1
            if categories.max() >= 2 * N_PROPOSALS:
                break
        largest = np.argsort(-np.bincount(categories), kind="stable")[:N_PROPOSALS]
        responsibilities = np.zeros((len(largest), len(self._rows)), np.float32)
        responsibilities[:, rows] = categories == largest[:, None]
        return responsibilities

    def _drop_weakest_class(self, classes: LatentClassFit) -> LatentClassFit:
        losses = -np.log(np.maximum(1 - classes.responsibilities, 1e-6)).sum(axis=1)
        losses += len(self._rows) * np.log(np.maximum(1 - classes.shares, 1e-6))
        return self._run_em(self._drop_class(classes, int(losses.argmin())).responsibilities, QUICK_STEPS)

    def _drop_class(self, classes: LatentClassFit, dropped: int) -> LatentClassFit:
        return self._run_e_step(np.delete(classes.rates, dropped, axis=1), np.delete(classes.shares, dropped))

    def _fit_to_convergence(self, classes: LatentClassFit) -> LatentClassFit:
        """Run EM to convergence, and drop classes until each has at least MIN_CERTAINTY."""
        while True:
            classes = self._run_em(classes.responsibilities, FULL_STEPS)
            certainty = classes.certainty
            if certainty.min() >= MIN_CERTAINTY:
                return classes
            classes = self._drop_class(classes, int(certainty.argmin()))

    def _run_em(self, responsibilities: Float32Array, n_iterations: int) -> LatentClassFit:
        previous_score = -math.inf
        for _ in range(n_iterations):
            sizes = responsibilities.sum(axis=1, dtype=np.float64)
            kept = sizes >= min(MIN_MEMBERS, sizes.max())
            classes = self._run_e_step(
                self._estimate_rates(responsibilities[kept]), sizes[kept] / sizes[kept].sum()
            )
            responsibilities = classes.responsibilities
            if abs(self._score_fit(classes) - previous_score) < EM_TOLERANCE:
                break
            previous_score = self._score_fit(classes)
        return classes

    def _estimate_rates(self, responsibilities: Float32Array) -> FloatArray:
        counts = (responsibilities @ self._rows).T + self._prior
        return np.asarray(counts / self._layout.sum_by_field(counts))

    def _run_e_step(self, rates: FloatArray, shares: FloatArray) -> LatentClassFit:
        log_joint = (
            np.log(rates.T).astype(np.float32) @ self._rows.T + np.log(shares).astype(np.float32)[:, None]
        )
        maximum = log_joint.max(axis=0)
        odds = np.exp(
            np.maximum(log_joint - maximum, -40)
        )  # The floor avoids subnormal numbers, which are slow.
        totals = odds.sum(axis=0)
        return LatentClassFit(rates, shares, odds / totals, maximum + np.log(totals))
