"""Tail probabilities. `scipy.special` is imported on first use, and loads much faster than `scipy.stats`."""

lazy from scipy import special


def compute_binomial_mid_p(successes: int, trials: int, odds: float) -> float:
    """Return P(X < successes) + P(X = successes) / 2, which is less conservative than the plain tail."""
    probability = odds / (1 + odds)
    below = special.bdtr(successes - 1, trials, probability) if successes else 0.0
    return float(below + special.bdtr(successes, trials, probability)) / 2


def compute_student_tail(t: float, degrees_of_freedom: int) -> float:
    """Return P(T > t) for Student's t distribution."""
    return float(special.stdtr(degrees_of_freedom, -t))
