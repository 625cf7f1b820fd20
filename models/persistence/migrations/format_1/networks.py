"""The states of `SOFM` and `QuadraticNeurons`."""

from ...schema import State, read_state


def migrate_sofm(state: State) -> State:
    with read_state(state, "format-1 SOFM") as stored:
        stored["entropy"]  # Derived from the seed.
        return dict(stored["parameters"]) | {
            "features": stored["features"],
            "event_count": stored["events"],
            "weights": stored["weights"],
            "weight_indices": stored["places"],
            "origin": stored["origin"],
            "gains": stored["scales"],
            "recent_rows": stored["recent"],
            "winners": stored["units"],
            "errors": stored["misses"],
            "reference_error": stored["misfit"],
            "reference_active_count": stored["coverage"],
            "retrain_at": stored["form_at"],
        }


def migrate_quadratic_neurons(state: State) -> State:
    with (
        read_state(state, "format-1 QuadraticNeurons") as stored,
        read_state(stored["arrays"], "format-1 QuadraticNeurons array") as arrays,
    ):
        if stored["rule"] == "published":
            arrays["middle"]  # Derived from the initial centres.
            neurons = {key: arrays[key] for key in ("transforms", "offsets", "sharpness")}
        else:
            arrays["factors"], arrays["log_volumes"]  # Derived from the covariances.
            event_count, last_fit_at, next_fit_at = arrays["clock"].tolist()
            neurons = {
                "event_count": event_count,
                "last_fit_at": last_fit_at,
                "next_fit_at": next_fit_at,
                "running_means": arrays["running"],
                "counts": arrays["counts"],
                "scatters": arrays["scatters"],
                "prior_variances": arrays["doubt"][0],
                "min_variances": arrays["doubt"][1],
                "fitted_means": arrays["means"],
                "covariances": arrays["covariances"],
            }
        return {
            "rule": stored["rule"],
            "features": stored["features"],
            "initial_centers": stored["start"],
            "neurons": neurons,
        }
