"""Convert tracks to the study's build with a chain file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwasprio_dask.errors import InputError
from gwasprio_dask.formats import chromosomes
from gwasprio_dask.formats.liftover import Chain, read_chain
from gwasprio_dask.formats.tracks.intervals import Layer, make_layer, split_intervals
from gwasprio_dask.formats.tracks.reader import Track, VariantTable, build_variant_table
from gwasprio_dask.genome import BUILDS, CHROMOSOMES, Build

_GAP_BIN_BASES = 100_000  # adjacent features fall in the same gap, so each bin of this width counts once
_MIN_GAP_BINS, _MIN_GAP_RATIO = 10, 5


def lift_to_build(
    track: Track | VariantTable, name: str, chain_file: Path, build: Build | None
) -> Track | VariantTable:
    """Return `track` lifted if it is in the source build of `chain_file`, and unchanged otherwise.

    `build` is the study's build, or None for the chain's target. `name` identifies the track in errors.
    """
    if track.builds == (build,):
        return track
    chain = read_chain(chain_file)
    build = build or chain.target
    if build is None or chain.target not in (build, None):
        return track
    inferred_builds = _infer_builds_from_gaps(track, chain, build) if track.builds == BUILDS else track.builds
    if inferred_builds == BUILDS:
        # Lifting a track that is already in the target build would silently shift every interval.
        note = (
            f"not converted with {chain.name}, as nothing shows its build: it is taken to be in {build}."
            f" If it is not, make '#assembly={chain.source or 'hg18'}' its first line"
        )
        return replace(track, notes=(*track.notes, note))
    if inferred_builds != _get_source_builds(chain):
        return track

    lifted, mapped_fraction = (
        _lift_variants(track, chain) if isinstance(track, VariantTable) else _lift_layers(track, chain)
    )
    if mapped_fraction < 0.5:
        raise InputError(
            f"{name}: {chain.name} places only {mapped_fraction:.0%} of it. Check that the chain is for its build."
        )
    note = f"converted to {build} with {chain.name}, which places {mapped_fraction:.1%} of it"
    return replace(lifted, builds=(build,), notes=(*track.notes, note))


def _get_source_builds(chain: Chain) -> tuple[Build, ...]:
    """Return the value of `builds` for a track in the source build of `chain`."""
    return (chain.source,) if chain.source else ()


def _infer_builds_from_gaps(track: Track | VariantTable, chain: Chain, target: Build) -> tuple[Build, ...]:
    """Infer the build of `track` from how many of its features fall in the gaps of `chain`.

    Real features are in sequence that both builds share, so they fall in gaps only when read in the wrong build.
    """
    if isinstance(track, VariantTable):
        chrom, pos = chromosomes.parse_chromosomes(track.table["chrom"]), track.table["pos"].to_numpy().astype(np.int64)
    else:
        layer = next(iter(track.layers.values()))
        starts = [layer(name).first_base for name in CHROMOSOMES]
        chrom, pos = np.repeat(np.arange(len(starts), dtype=np.int8), list(map(len, starts))), np.concatenate(starts)
    bins = pos // _GAP_BIN_BASES * len(CHROMOSOMES) + chrom
    source_gap_count, target_gap_count = (
        len(np.unique(bins[~is_aligned])) for is_aligned in chain.check_alignment(chrom, pos)
    )
    if max(source_gap_count, target_gap_count) < max(
        _MIN_GAP_BINS, _MIN_GAP_RATIO * min(source_gap_count, target_gap_count)
    ):
        return BUILDS
    return _get_source_builds(chain) if source_gap_count < target_gap_count else (target,)


def _lift_variants(track: VariantTable, chain: Chain) -> tuple[VariantTable, float]:
    table = track.table
    chrom, pos, _ = chain.lift(chromosomes.parse_chromosomes(table["chrom"]), table["pos"].to_numpy().astype(np.int64))
    lifted = build_variant_table(chrom, pos.astype(np.int32), table.drop_columns(["chrom", "pos"]))
    return replace(track, table=lifted), float(np.mean(chrom != chromosomes.UNKNOWN))


def _lift_layers(track: Track, chain: Chain) -> tuple[Track, float]:
    layers, total_bases, mapped_bases = {}, 0, 0
    for state, layer in track.layers.items():
        pieces = pa.concat_tables(_lift_chromosome(layer, index, chain) for index in range(len(CHROMOSOMES)))
        lengths = pieces["last_base"].to_numpy() - pieces["first_base"].to_numpy() + 1
        is_mapped = pieces["chrom"].to_numpy() != chromosomes.UNKNOWN
        total_bases, mapped_bases = total_bases + int(lengths.sum()), mapped_bases + int(lengths[is_mapped].sum())
        layers[state] = make_layer(pieces)
    return replace(track, layers=layers), mapped_bases / max(total_bases, 1)


def _lift_chromosome(layer: Layer, chrom_index: int, chain: Chain) -> pa.Table:
    """Lift one chromosome of `layer` base by base, splitting intervals at the breakpoints of `chain`."""
    pieces = split_intervals(layer(CHROMOSOMES[chrom_index]), chain.get_breakpoints(chrom_index))
    chrom, target_pos, is_reversed = chain.lift(np.full(len(pieces.value), chrom_index, np.int8), pieces.first_base)
    extent = pieces.last_base - pieces.first_base
    first_base = np.where(chrom == chromosomes.UNKNOWN, 1, target_pos - is_reversed * extent).astype(np.int32)
    last_base = (first_base + extent).astype(np.int32)
    return pa.table({"chrom": chrom, "first_base": first_base, "last_base": last_base, "value": pieces.value})
