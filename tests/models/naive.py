"""Literal, unoptimized implementations of the first paper's equations, used as test oracles."""

import numpy as np


def compute_grid_distance(first, second):
    return max(abs(first[0] - second[0]), abs(first[1] - second[1]))


def find_winner(weights, x):
    """Eq. 2. `weights` is rows x columns x features."""
    return min(np.ndindex(weights.shape[:2]), key=lambda unit: np.linalg.norm(x - weights[unit]))


def update_weights(weights, x, rate, radius):
    """Eq. 3, in place."""
    winner = find_winner(weights, x)
    for unit in np.ndindex(weights.shape[:2]):
        if compute_grid_distance(unit, winner) <= radius:
            weights[unit] += rate * (x - weights[unit])


def sum_responses(weights, rows):
    """Eqs. 4-5."""
    return sum(np.exp(-(np.linalg.norm(x - weights, axis=2) ** 2)) for x in rows)


def find_peaks(image):
    """Eq. 6."""
    pixels = list(np.ndindex(image.shape))
    return [
        pixel
        for pixel in pixels
        if all(image[pixel] > image[other] for other in pixels if compute_grid_distance(pixel, other) == 1)
    ]


def compute_outputs(W, b, s, x):
    """Eqs. 7-9. Return each neuron's y, net and Out."""
    y = W @ x
    net = ((y - b) ** 2).sum(axis=1)
    return y, net, np.exp(-(s**2) * net)


def train_neurons(centers, rows):
    """Eqs. 10-12, from unit spheres. Return W, b and s."""
    W, b, s = np.array([np.eye(centers.shape[1]) for _ in centers]), centers.copy(), np.ones(len(centers))
    for x in rows:
        y, net, out = compute_outputs(W, b, s, x)
        j = out.argmax()
        b[j], s[j], W[j] = (
            b[j] + 0.01 * 2 * s[j] ** 2 * out[j] * (y[j] - b[j]),
            s[j] + 0.001 * -2 * s[j] * out[j] * net[j],
            W[j] + 0.04 * -2 * s[j] ** 2 * out[j] * np.outer(y[j] - b[j], x),
        )
    return W, b, s


def compute_repaired_objective(mean, covariance, x):
    """Return log Out + log det(sW) for the neuron of one Gaussian, over the features that `x` has."""
    is_present = np.isfinite(x)
    sW = np.linalg.inv(np.linalg.cholesky(2 * covariance[is_present][:, is_present]))
    return -((sW @ x[is_present] - sW @ mean[is_present]) ** 2).sum() + np.log(np.linalg.det(sW))
