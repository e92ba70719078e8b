import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest

from gwasprio_dask.lake.catalog import CatalogEntry, read_catalog
from gwasprio_dask.lake.layout import REPORT_INDEX_KEY, get_report_key, make_sumstats_dataset
from gwasprio_dask.report import render_index_page, render_trait_page
from gwasprio_dask.report.checks import check_inflation
from gwasprio_dask.stats.ld_score_regression import Intercept
from tests.report.helpers import SPECIAL_NAME, extract_text, load_current_report, read_page


def render_with_methods(lake, trait, *methods):
    snapshot = read_catalog(lake.store)[trait].current
    return render_trait_page(
        lake.store, trait, replace(snapshot, runs={method: snapshot.runs[method] for method in methods})
    )


def test_headline_and_table_match_the_loci(report_lake):
    text, loci = extract_text(read_page(report_lake, "signal")), report_lake.loci("signal").to_pylist()
    gained, kept, lost = ([row for row in loci if row["status"] == status] for status in ("gained", "kept", "lost"))
    assert gained
    assert f"loses {len(lost)}: from {len(kept) + len(lost)} to {len(kept) + len(gained)} at p < 1×10⁻⁵." in text
    for locus in loci:
        assert f"{locus['status']} {locus['chrom']}:{locus['lead_pos']:,} {locus['top_gene'] or ''}".strip() in text
        assert (locus["nearest_genes"] or "") in text


@pytest.mark.parametrize("trait", ["signal", "null"])
def test_page_warns_against_misuse_of_results(report_lake, trait):
    text = extract_text(read_page(report_lake, trait))
    assert "Do not give them to LDSC, MAGMA or a meta-analysis" in text
    assert "A posterior is not a fine-mapping probability" in text


def test_null_trait_has_no_fit_figures(report_lake):
    text = extract_text(read_page(report_lake, "null"))
    assert "No locus reaches p < 5×10⁻⁸" in text
    assert "Nothing was learned" in text
    assert re.findall(r'<figure id="([^"]+)"', read_page(report_lake, "null")) == ["joint-miami", "qq"]


def test_methods_text_reflects_the_settings(report_lake):
    default, published = (extract_text(read_page(report_lake, trait)) for trait in ("signal", SPECIAL_NAME))
    for phrase in ("a lasso", "chosen by cross-validation", "split into 5 folds", "Ignatiadis N", "Lu Q"):
        assert phrase in default
        assert phrase not in published
    for phrase in ("elastic-net (α = 0.5)", "fixed at 0.001", "are not held out"):
        assert phrase in published
        assert phrase not in default


def test_null_trait_methods_text_says_that_nothing_was_found(report_lake):
    sentence = "found no clear evidence that any annotation predicts association"
    assert sentence in extract_text(read_page(report_lake, "null"))
    assert sentence not in extract_text(render_with_methods(report_lake, "signal", "joint"))


def test_summary_names_its_method_and_settings_say_what_each_method_did(report_lake):
    text = extract_text(read_page(report_lake, "signal"))
    assert "Method: joint" in text
    assert "weighting the prior odds to the power 1.4 (given as cubic) a cubic in the prior log-odds" in text
    joint_text = extract_text(render_with_methods(report_lake, "signal", "joint"))
    assert "gknow's regression" in text
    assert "gknow's regression" not in joint_text


def test_summary_counts_the_loci_from_frequency_alone_if_the_run_has_them(report_lake):
    locus_count = load_current_report(report_lake, "signal").runs[0].weight_summary["frequency_only_loci"]
    assert f"allele frequency alone {locus_count} " in extract_text(read_page(report_lake, "signal"))
    assert "frequency alone" not in extract_text(render_with_methods(report_lake, "signal", "gknow"))


def test_checks_state_the_multiplied_bound_of_keep_raw(report_lake_copy):
    store, run = report_lake_copy.store, load_current_report(report_lake_copy, "signal").runs[0]
    key = run.manifest.dataset.manifest_key
    store.write_json(key, store.read_json(key) | {"settings": run.manifest.settings | {"keep_raw": 1.5}})
    text = extract_text(render_with_methods(report_lake_copy, "signal", "joint"))
    assert "the bound on false positives is 1.5 times that of the unweighted scan" in text
    assert "They average 1.5 and" in text
    assert "Raw and gained hits together" not in text


def test_published_method_claims_no_bound_on_false_positives(report_lake):
    sentences = extract_text(read_page(report_lake, SPECIAL_NAME)).split(". ")
    assert [sentence for sentence in sentences if "bound" in sentence] == [
        "The unweighted scan's bound on false positives therefore does not hold"
    ]


def test_intercept_is_shown_beside_lambda(report_lake):
    report = load_current_report(report_lake, "signal")
    intercept = f"{report.intercept.estimate:.2f} (SE {report.intercept.standard_error:.2f})"
    inflation = f"{report.study.p_values.inflation:.2f}"
    assert f"λ = {inflation}; LD score intercept {intercept}" in extract_text(read_page(report_lake, "signal"))
    assert f"{inflation} {intercept}" in extract_text(report_lake.store.read(REPORT_INDEX_KEY).decode())


@pytest.mark.parametrize(
    ("inflation", "intercept", "severity"),
    [
        (1.8, Intercept(1.02, 0.02, 2.2), "good"),
        (1.8, Intercept(1.2, 0.02, 2.2), "note"),
        (1.2, Intercept(1.2, 0.02, 1.25), "caution"),
        (1.8, Intercept(1.3, 0.4, 2.0), "caution"),
        (1.8, None, "caution"),
        (1.0, Intercept(1.1, 0.1, 1.0), "good"),
    ],
)
def test_inflation_is_judged_by_the_intercept(inflation, intercept, severity):
    assert check_inflation(inflation, intercept).severity == severity


def test_page_names_files_but_not_directories(report_lake):
    page = read_page(report_lake, "signal")
    assert "gene_sets.gmt" in page
    assert str(Path(report_lake.store.root).parent) not in page


def test_genowap_alone_is_presented_as_a_ranking(report_lake):
    text = extract_text(render_with_methods(report_lake, "signal", "genowap"))
    assert "A ranking, not a test" in text
    assert "Weighting gains" not in text
    assert "Biswas" not in text


def test_rejected_rows_are_shown_by_reason(report_lake_copy):
    key = make_sumstats_dataset("null", read_catalog(report_lake_copy.store)["null"].current.version).manifest_key
    rejections = {"rows_read": 40_000, "rejected": 10_000, "rejected_reasons": {"missing p": 9_000, "<b>": 1_000}}
    report_lake_copy.store.write_json(key, report_lake_copy.store.read_json(key) | rejections)
    text = extract_text(render_with_methods(report_lake_copy, "null", "joint"))
    assert "10,000 rows rejected That is 25.0% of the input" in text
    assert "Rejected 10,000 missing p 9,000 <b> 1,000" in text
    assert "Of 40,000 rows read, 10,000 were rejected (missing p: 9,000; <b>: 1,000)." in text


def test_methods_text_has_the_union_factor_and_cited_references(report_lake):
    text, weights = extract_text(read_page(report_lake, "signal")), report_lake.results("signal")["weight"].to_numpy()
    assert f"bound on false positives by {weights.clip(1).mean():.2f}" in text
    methods, references = text.rpartition("to adapt for a manuscript")[2].split(" References ")
    cited = set(re.findall(r"[(;] ?([A-Z][\w'-]+)[^(),;]*, (\d{4})[);]", methods))
    assert len(cited) >= 5
    for name, year in cited:
        assert re.search(rf"{name}[^()]* \({year}\)", references), name


def test_run_without_newer_columns_is_reported_with_a_caution(report_lake_copy):
    store, dataset = report_lake_copy.store, load_current_report(report_lake_copy, "signal").runs[0].manifest.dataset
    store.write_table(dataset.get_file_key("loci"), store.read_table(dataset.get_file_key("loci")).select(range(15)))
    store.write_json(dataset.manifest_key, store.read_json(dataset.manifest_key) | {"calling": {}})
    text, weights = (
        extract_text(render_with_methods(report_lake_copy, "signal", "joint")),
        report_lake_copy.store.read_table(dataset.get_chromosome_key("1")),
    )
    assert "An earlier version called these loci" in text
    estimate = float(re.search(r"together: about ([\d.]+) times", text)[1])
    assert estimate == pytest.approx(weights["weight"].to_numpy().clip(1).mean(), abs=0.15)


def test_failed_methods_and_settings_are_shown(report_lake):
    snapshot = read_catalog(report_lake.store)["signal"].current
    text = extract_text(
        render_trait_page(report_lake.store, "signal", replace(snapshot, runs={}), failures={"gknow": "no <sets>"})
    )
    assert "gknow failed No <sets>." in text
    assert "threshold 1e-05 1e-05 1e-05" in extract_text(read_page(report_lake, "signal"))


def test_names_are_escaped(report_lake, stress_lake):
    index = report_lake.store.read(REPORT_INDEX_KEY).decode()
    for page in (read_page(report_lake, SPECIAL_NAME), read_page(stress_lake, "signal"), index):
        assert page.count("<script") == 1
        assert SPECIAL_NAME in extract_text(page)


def test_page_with_3000_loci_is_under_5_mb(stress_lake):
    page = read_page(stress_lake, "signal")
    assert len(page.encode()) < 5_000_000
    assert len(set(re.findall(r"id\d+x", page))) == 3000


def test_concurrent_threads_render_identical_pages(report_lake):
    with ThreadPoolExecutor(3) as pool:
        assert set(
            pool.map(lambda _: render_with_methods(report_lake, "signal", "joint", "gknow", "genowap"), range(3))
        ) == {read_page(report_lake, "signal")}


def test_index_links_to_existing_reports(report_lake):
    catalog, pages = (
        read_catalog(report_lake.store),
        {trait: get_report_key(trait) for trait in ("signal", SPECIAL_NAME)},
    )
    entry_without_runs = CatalogEntry(replace(catalog["null"].current, runs={}))
    page = render_index_page(report_lake.store, catalog | {"null": entry_without_runs}, pages)
    assert not page.has_damaged_traits
    assert {f"reports/{unquote(link)}" for link in re.findall(r'<a href="([^"#]+)"', page.html)} == set(pages.values())
    assert "no results" in page.html


def test_index_flags_damaged_traits(report_lake_copy):
    store = report_lake_copy.store
    store.write(load_current_report(report_lake_copy, "null").runs[0].manifest.dataset.manifest_key, b"{")
    page = render_index_page(store, read_catalog(store), {})
    assert page.has_damaged_traits
    assert page.html.count("damaged: run gwasprio verify") == 1


def test_element_ids_are_unique_apart_from_identical_definitions(report_lake):
    page = read_page(report_lake, "signal")
    ids = re.findall(r'<(?!path|clipPath)\w+ id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert page.count("<style") == 1


@pytest.mark.parametrize(
    ("statement", "module"),
    [
        ("render_index_page(lake.store, read_catalog(lake.store), {})", "matplotlib"),
        ("lake.report('null')", "matplotlib.pyplot"),
    ],
)
def test_rendering_does_not_import_unneeded_modules(report_lake_copy, statement, module):
    script = (
        "import sys, gwasprio_dask; from gwasprio_dask.report import render_index_page;"
        " from gwasprio_dask.lake.catalog import read_catalog; lake = gwasprio_dask.open_lake(sys.argv[1]);"
        f" {statement}; print({module!r} in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, report_lake_copy.store.root], text=True)
    assert output.strip() == "False"
