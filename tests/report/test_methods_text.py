"""The methods text names a variant map or a chain only if it determined the study's positions."""

from gwasprio_dask.report.methods_text import build_methods_paragraph
from tests import tiny
from tests.report.helpers import load_current_report


def get_methods_paragraph(outcome):
    return build_methods_paragraph(load_current_report(outcome.lake, "a").runs[0])


def test_a_variant_map_is_named_only_if_it_was_needed(tiny_run, tmp_path):
    study, variant_map = tiny.write_study(tmp_path / "a.tsv"), tmp_path / "map.bim"
    rows = [line.split("\t") for line in study.read_text().splitlines()[1:]]
    variant_map.write_text("".join(f"{row[0]}\trs{9**10 + n}\t0\t{row[1]}\tA\tG\n" for n, row in enumerate(rows)))
    assert "map.bim" not in get_methods_paragraph(tiny_run(study, variant_map=variant_map))
    study.write_text("SNP\tP\n" + "".join(f"rs{9**10 + n}\t{row[6]}\n" for n, row in enumerate(rows)))
    assert "placed by their ids, with map.bim" in get_methods_paragraph(tiny_run(study, variant_map=variant_map))


def test_a_chain_is_named_only_if_it_lifted_the_study(tiny_run, tmp_path):
    study, chain = tiny.write_study(tmp_path / "a.tsv"), tmp_path / "to37.chain"
    lengths = {"1": (248956422, 249250621), "2": (242193529, 243199373), "3": (198295559, 198022430)}
    chain.write_text(
        "".join(
            f"chain 1 chr{chrom} {old} + 0 {10**8} chr{chrom} {new} + 0 {10**8} {chrom}\n{10**8}\n\n"
            for chrom, (old, new) in lengths.items()
        )
    )
    assert "converted to GRCh37 with to37.chain" in get_methods_paragraph(tiny_run(study, liftover=chain))
    (tmp_path / "a.tsv-meta.yaml").write_text("genome_assembly: GRCh37\n")
    assert "converted" not in get_methods_paragraph(tiny_run(study, liftover=chain))
