"""The one statement, for every page, of whether two traits share samples."""

from gwasprio_dask.lake.store import Json


def get_bounds(pair: Json) -> tuple[float, float] | None:
    """Return the bounds on the error correlation of a row of `pairs`, or None if it has none."""
    low, high = pair.get("error_correlation_low"), pair.get("error_correlation_high")
    if high is None:
        return None
    return (low, high) if pair.get("signed") and low is not None else (-high, high)


def format_bounds(pair: Json) -> str:
    return " to ".join(f"{round(bound, 2) + 0:.2f}" for bound in get_bounds(pair) or ()).replace("-", "−")


def get_established_correlation(pair: Json) -> float:
    """Return the value within the bounds, as displayed, that is closest to 0."""
    low, high = get_bounds(pair) or (0, 0)
    return round(min(max(low, 0), high), 2)


def describe_overlap(pair: Json) -> str:
    if get_bounds(pair) is None:
        return ""
    if get_established_correlation(pair):
        return "The bounds exclude 0, so the studies share samples or confounding."
    return "The bounds include 0, so shared samples are neither shown nor ruled out."
