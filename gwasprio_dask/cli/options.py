"""Options that several commands share. Their defaults are defined in `Settings`."""

from collections.abc import Callable
from typing import Any, get_args

import click

from gwasprio_dask.genome import BUILDS
from gwasprio_dask.settings import METHODS, Settings, Weighting

DEFAULTS = Settings()


def _combine_options[Command: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def _make_setting_option(flag: str, value_type: Any, description: str) -> Callable[[Any], Any]:
    """Return an option that defaults to None, so that it overrides a configuration file only when it is passed."""
    default = getattr(DEFAULTS, flag.removeprefix("--").replace("-", "_"))
    return click.option(
        flag, type=value_type, help=description if default is None else f"{description}  [default: {default}]"
    )


def _parse_column_roles(
    _context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str] | None:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"expected ROLE=NAME, such as p=P_BOLT_LMM, got {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs) or None


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without the values None and (), which click uses for options that were not passed."""
    return {name: value for name, value in options.items() if value not in (None, ())}


method_option = click.option("--method", type=click.Choice(METHODS), help="[default: the first that the trait has]")
column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_parse_column_roles,
    help="Assign a column to a role.",
)
variant_map_option = click.option("--variant-map", metavar="FILE", help="Positions for rsIDs: .bim, .pvar or a table.")
known_options = _combine_options(
    click.option("--known", metavar="FILE", help="A list of known loci: positions, ranges or rsIDs."),
    click.option(
        "--known-trait", "known_traits", multiple=True, metavar="NAME", help="A trait or glob of --known; repeatable."
    ),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

ingest_options = _combine_options(
    click.option("--trait", metavar="NAME", help="Read all the files as one trait of this name."),
    _make_setting_option("--build", click.Choice(BUILDS), "Genome build; inferred by default."),
    column_option,
    variant_map_option,
    click.option("--liftover", metavar="CHAIN", help="Convert the study and tracks that are in its source build."),
    click.option(
        "--replace",
        is_flag=True,
        default=None,
        help="Let another study replace a trait named after its file, or a trait lose a file or many rows.",
    ),
    click.option("--workers", type=int, help="Number of worker threads.  [default: one per core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Use an existing Dask cluster."),
)

fit_options = _combine_options(
    click.option("--genes", metavar="FILE", help="Gene table.  [default: built-in RefSeq]"),
    click.option(
        "--gene-sets",
        multiple=True,
        metavar="FILE",
        help="Repeatable. They join the built-in sets; for gknow they replace its GO processes.",
    ),
    click.option("--no-gene-sets", is_flag=True, help="Use no gene sets at all."),
    click.option(
        "--gene-scores", multiple=True, metavar="FILE", help="A row for each gene, a column for each score; repeatable."
    ),
    click.option("--scores", metavar="FILE", help="Functional score in [0, 1]: genowap's prior, a feature of joint."),
    click.option("--tissue-scores", metavar="FILE", help="Scores for genowap's tissue-specific mode."),
    click.option(
        "--track", "tracks", multiple=True, metavar="FILE", help="Intervals or a per-variant table; repeatable."
    ),
    click.option(
        "--builtin-features/--no-builtin-features",
        default=None,
        help="Let joint learn from built-in LD and functional data.  [default: builtin-features]",
    ),
    click.option(
        "--related",
        multiple=True,
        metavar="PATTERN",
        help="Other traits as evidence for joint: a name, a glob such as '*', or '!NAME' to exclude; repeatable.",
    ),
    click.option(
        "--method",
        "methods",
        multiple=True,
        type=click.Choice(METHODS),
        help="Repeatable.  [default: joint, and genowap if there are scores]",
    ),
    click.option(
        "--as-published", is_flag=True, default=None, help="Run gknow and genowap exactly as their papers do."
    ),
    _make_setting_option("--threshold", float, "Significance threshold."),
    _make_setting_option("--locus-distance", int, "Bases that separate two loci."),
    click.option("--ld-panel", metavar="PREFIX", help="PLINK genotypes, copied into the lake, to test loci by r²."),
    _make_setting_option("--fdr", float, "Also call loci at this false discovery rate."),
    _make_setting_option("--keep-raw", float, "Lose no raw hit, at this multiple of the bound on false positives."),
    _make_setting_option("--penalty", float, "gknow: gene-set penalty on glmnet's scale, instead of cross-validation."),
    _make_setting_option("--alpha", float, "gknow: gene-set penalty mix: 1 lasso, 0 ridge."),
    _make_setting_option("--weighting", click.Choice(get_args(Weighting)), "Function that maps priors to weights."),
    _make_setting_option("--upstream", int, "gknow: bases before a gene that belong to it."),
    _make_setting_option("--downstream", int, "gknow: bases after a gene that belong to it."),
    _make_setting_option("--bins", int, "genowap: histogram bins, instead of cross-validation."),
    _make_setting_option("--score-threshold", float, "genowap: a higher score is functional."),
    _make_setting_option("--seed", int, "gknow --as-published: seed of its splits."),
    known_options,
    click.option("--report/--no-report", default=None, help="Write the HTML report.  [default: report]"),
)
