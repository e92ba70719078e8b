"""The methods: what each reads, which settings shape its results, and how to make it. Importing this is cheap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gwasprio_dask.settings import Settings
lazy from gwasprio_dask.features.annotations import Annotations
lazy from gwasprio_dask.features.variants import Study
lazy from gwasprio_dask.methods.genowap import Genowap
lazy from gwasprio_dask.methods.gknow import Gknow
lazy from gwasprio_dask.methods.joint.model import Joint
lazy from gwasprio_dask.methods.prior import PriorMethod
lazy from gwasprio_dask.methods.related.model import JointWithRelated

Evidence = Literal[
    "gene sets", "classes", "tracks", "flags", "scores", "built-in features", "gene features", "related traits"
]


@dataclass(frozen=True)
class MethodEntry:
    name: str
    version: int
    """Raise it with any change that alters the method's output; lakes then redo its runs."""
    is_weighting: bool
    """Whether it weights p-values and tests them. Otherwise it only ranks."""
    reads: tuple[Evidence, ...]
    settings: tuple[str, ...]
    """Those that a run's id hashes, beside the content of its files."""
    load: Callable[[Study, Annotations, Settings], PriorMethod | Genowap]


def _load_joint(study: Study, annotations: Annotations, settings: Settings) -> PriorMethod:

    joint = Joint(annotations, settings)
    if not annotations.related:
        return joint

    return JointWithRelated(joint, study)


def _load_gknow(study: Study, annotations: Annotations, settings: Settings) -> PriorMethod:

    return Gknow(annotations, settings)


def _load_genowap(study: Study, annotations: Annotations, settings: Settings) -> Genowap:

    return Genowap(annotations, settings)


_LOCI = ("threshold", "locus_distance")
_ENTRIES = (
    MethodEntry(
        "joint",
        version=3,
        is_weighting=True,
        reads=("gene features", "tracks", "scores", "built-in features", "related traits"),
        settings=(*_LOCI, "fdr", "weighting", "builtin_features"),
        load=_load_joint,
    ),
    MethodEntry(
        "gknow",
        version=2,
        is_weighting=True,
        reads=("gene sets", "classes", "flags"),
        settings=(*_LOCI, "fdr", "penalty", "alpha", "weighting", "as_published", "seed", "upstream", "downstream"),
        load=_load_gknow,
    ),
    MethodEntry(
        "genowap",
        version=2,
        is_weighting=False,
        reads=("scores",),
        settings=(*_LOCI, "as_published", "bins", "score_threshold"),
        load=_load_genowap,
    ),
)
REGISTRY = {entry.name: entry for entry in _ENTRIES}
