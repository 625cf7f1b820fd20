"""A sentence that explains why the tendency verdict and the cluster count disagree."""

from ....models.tendency import TendencyReport
from ....models.tendency.summary import format_field_names

SMALL_WINDOW_EVENTS = 1000  # In a smaller window, the test often misses overlapping groups.
MIN_SPIKE_EVENTS = 200  # With fewer independent events, their number is the likelier cause.
MARGINAL_P_VALUE = 0.001  # Above this, a "clustered" verdict may well be a false positive.


def explain_disagreement(report: TendencyReport, cluster_count: int) -> str | None:
    """Return None if they agree, or if the verdict is undetermined."""
    if report.verdict == "unclustered" and cluster_count > 1:
        cause = _explain_undetected_clusters(report)
        return f"The model has {cluster_count} clusters, but the latest events show no structure: {cause}."
    if report.verdict == "clustered" and cluster_count == 1:
        cause = _explain_unmodeled_structure(report)
        return f"The latest events show structure, but the model has one cluster: {cause}."
    if report.verdict == "clustered" and not cluster_count:
        return "The latest events show structure, but no cluster is live: --half-life may be too short."
    return None


def _explain_undetected_clusters(report: TendencyReport) -> str:
    if report.spikes and report.n_independent >= MIN_SPIKE_EVENTS:
        return f"the clusters may only set apart the spike in {format_field_names(report.spikes)}"
    if report.n_independent < SMALL_WINDOW_EVENTS:
        return f"{report.n_independent:,} independent events may be too few to show small or close groups"
    return "the clusters overlap, are very small, or date from earlier events, so use them with care"


def _explain_unmodeled_structure(report: TendencyReport) -> str:
    if report.p_value is not None and report.p_value > MARGINAL_P_VALUE:
        return "the evidence is weak"
    if report.test == "valley":
        return f"the groups in {format_field_names(report.fields)} are new, gone, or too close to tell apart"
    return f"the link between {format_field_names(report.fields)} is new, or too loose to label events by"
