"""Two diseases in the same people, with uncommon variants whose statistics come from counting carriers.

With few carriers among the cases, the two statistics are far from normal: one comorbid carrier moves both.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import special

from benchmarks.validation.harness import replace_statistics
from benchmarks.validation.pairings import NO_PEAKS, Pairing, TargetTrait, simulate_pairing
from gwasprio_dask.stats.arrays import Floats, Ints, Mask

SAMPLE_SIZE, PREVALENCE, LIABILITY_CORRELATION = 50_000, 0.01, 0.8
UNCOMMON_FRACTION, MINOR_FREQUENCY_RANGE = 0.4, (0.001, 0.06)  # 1 to 60 minor alleles expected in 500 cases

# People fall in four groups: both diseases, the target alone, the related one alone, neither.
_IS_CASE = np.array([[1, 1, 0, 0], [1, 0, 1, 0]])


@dataclass(frozen=True)
class CarrierPairing:
    """Has the interface of `Pairing`. Common variants are those of `common`; uncommon ones have no LD."""

    common: Pairing
    is_uncommon: Mask
    allele_counts: Ints
    """The number of alleles in each group of people."""
    minor_allele_counts: Ints
    """Shape (variants, groups)."""

    @property
    def target(self) -> TargetTrait:
        return self.common.target

    @property
    def signal(self) -> Floats:
        return self.common.signal

    @property
    def is_eligible(self) -> Mask:
        return self.target.is_null & self.is_uncommon

    @property
    def bias(self) -> Floats | float:
        return self.common.bias

    def compute_statistics(self, peaks: Ints, peak_abs_z: Floats) -> tuple[Floats, Floats]:
        """Return the z of both traits, after resampling carriers so that the target reaches `peak_abs_z` at `peaks`."""
        minor_allele_counts, rng = self.minor_allele_counts.copy(), self.target.rng
        both, target_only, related_only, neither = self.allele_counts
        for peak, abs_z in zip(peaks, peak_abs_z, strict=True):
            total = minor_allele_counts[peak].sum()
            counts = np.arange(min(total, both + target_only) + 1)
            in_cases = min(
                np.searchsorted(_compute_likelihood_ratio_z(counts, total, both + target_only), abs_z), counts[-1]
            )
            minor_allele_counts[peak, :2] = rng.multivariate_hypergeometric([both, target_only], in_cases)
            minor_allele_counts[peak, 2:] = rng.multivariate_hypergeometric([related_only, neither], total - in_cases)
        count_based_z = _compute_likelihood_ratio_z(
            _IS_CASE @ minor_allele_counts.T, minor_allele_counts.sum(axis=1), (_IS_CASE @ self.allele_counts)[:, None]
        )
        z, related_z = self.common.compute_statistics(*NO_PEAKS)
        return np.where(self.is_uncommon, count_based_z[0], z), np.where(self.is_uncommon, count_based_z[1:], related_z)

    def make_studies(self, z: Floats, related: Floats) -> tuple[pa.Table, list[pa.Table]]:
        variants = self.target.variants
        pooled_frequency = np.maximum(self.minor_allele_counts.sum(axis=1), 1) / (2 * SAMPLE_SIZE)
        frequency = np.where(self.is_uncommon, pooled_frequency, variants["effect_allele_frequency"].to_numpy())

        def make_study(statistics: Floats, cases: int) -> pa.Table:
            information = 2 * frequency * (1 - frequency) * cases * (1 - cases / SAMPLE_SIZE)
            columns = {"effect_allele_frequency": frequency, "standard_error": information**-0.5}
            columns["n"] = np.full(len(z), SAMPLE_SIZE)
            column_names = [name for name in variants.column_names if name != "info"]
            return replace_statistics(
                pa.table({name: columns.get(name, variants[name]) for name in column_names}), statistics
            )

        target_cases, related_cases = _IS_CASE @ self.allele_counts // 2
        return make_study(z, target_cases), [make_study(related[0], related_cases)]


def simulate_few_carriers(target: TargetTrait) -> CarrierPairing:
    """The files give the total sample and no count of cases, which gwasprio must infer from the standard errors."""
    rng, variant_count = target.rng, len(target.rows)
    covariance = [[1, LIABILITY_CORRELATION], [LIABILITY_CORRELATION, 1]]
    is_case = rng.multivariate_normal([0, 0], covariance, SAMPLE_SIZE) > special.ndtri(1 - PREVALENCE)
    allele_counts = 2 * np.bincount(2 * ~is_case[:, 0] + ~is_case[:, 1], minlength=4)
    common = simulate_pairing(target, 1, np.corrcoef(is_case.T)[0, 1])

    # An uncommon variant's odds ratios give it the expected z of a common variant at the same position.
    frequency = np.exp(rng.uniform(*np.log(MINOR_FREQUENCY_RANGE), variant_count))
    in_cases = 2 * SAMPLE_SIZE * PREVALENCE * frequency
    risks = np.maximum(1 + np.array([common.signal, common.related_signals[0]]) / np.sqrt(4 * in_cases), 0) ** 2
    risk = np.column_stack([risks.max(axis=0), *risks, np.ones(variant_count)])
    minor_allele_counts = rng.binomial(allele_counts, np.minimum(frequency[:, None] * risk, 1))
    return CarrierPairing(common, rng.random(variant_count) < UNCOMMON_FRACTION, allele_counts, minor_allele_counts)


def _compute_likelihood_ratio_z(in_cases: Ints, total: Ints, case_alleles: Ints) -> Floats:
    """Return the likelihood-ratio test of a variant's minor alleles in cases and controls, as a z."""
    expected = total * case_alleles / (2 * SAMPLE_SIZE)
    observed_counts = (
        in_cases,
        total - in_cases,
        case_alleles - in_cases,
        2 * SAMPLE_SIZE - case_alleles - total + in_cases,
    )
    expected_counts = (
        expected,
        total - expected,
        case_alleles - expected,
        2 * SAMPLE_SIZE - case_alleles - total + expected,
    )
    deviance = 2 * sum(special.rel_entr(*cell) for cell in zip(observed_counts, expected_counts, strict=True))
    return np.sign(in_cases - expected) * np.sqrt(np.maximum(deviance, 0))
