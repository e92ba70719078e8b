"""The pages in headless Chromium."""

import csv
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

from gwasprio_dask import open_lake
from gwasprio_dask.lake.catalog import read_catalog
from gwasprio_dask.lake.layout import REPORT_INDEX_KEY, get_report_key
from gwasprio_dask.report import create_trait_figures, render_index_page, render_trait_page
from tests.report.helpers import SPECIAL_NAME, load_current_report

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


@pytest.fixture(scope="module")
def browser(report_lake, stress_lake, related_lake, many_traits_lake):
    # The lakes come first, because Playwright occupies this thread's event loop.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Fails the test if the page logs, throws, opens a dialog or requests another resource."""
    page, unexpected_events = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda payload: unexpected_events.append(payload))
    page.on("request", lambda request: request.is_navigation_request() or unexpected_events.append(request.url))
    yield page
    page.close()
    assert unexpected_events == []


def open_page(page, lake, key):
    page.goto(Path(lake.store.get_url(key)).as_uri())


@pytest.mark.parametrize(
    ("lake", "key"),
    [
        ("report_lake", get_report_key("signal")),
        ("report_lake", get_report_key("null")),
        ("report_lake", REPORT_INDEX_KEY),
        ("stress_lake", get_report_key("signal")),
        ("many_traits_lake", REPORT_INDEX_KEY),
        ("many_traits_lake", get_report_key("t00")),
    ],
)
def test_page_has_no_horizontal_overflow(request, page, lake, key):
    open_page(page, request.getfixturevalue(lake), key)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    for width in (1280, 1024, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.querySelectorAll('.rows')].every(e => e.scrollWidth <= e.clientWidth)")


def get_visible_cells(page, method, column):
    return page.locator(f"#{method}-loci tbody tr:visible td:nth-child({column})").all_inner_texts()


def click_and_download(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, Path(download.value.path()).read_text()


def test_counts_are_visible_on_a_phone(page, report_lake):
    page.set_viewport_size({"width": 360, "height": 640})
    open_page(page, report_lake, REPORT_INDEX_KEY)
    for count in ("Before", "Gained", "Lost", "After"):
        expect(page.get_by_role("button", name=count)).to_be_in_viewport(ratio=1)
    open_page(page, report_lake, get_report_key("signal"))
    expect(page.locator("#summary .counts")).to_be_in_viewport(ratio=1)


def test_p_values_sort_numerically(page, report_lake):
    loci = report_lake.loci("signal").sort_by([("neg_log10_p", "descending")]).to_pylist()
    positions_by_p = [f"{locus['chrom']}:{locus['lead_pos']:,}" for locus in loci]
    open_page(page, report_lake, get_report_key("signal"))
    for expected in (positions_by_p, positions_by_p[::-1]):
        page.locator("#joint-loci th button").get_by_text("p", exact=True).click()
        assert get_visible_cells(page, "joint", 2) == expected[:25]


def test_search_filters_loci_of_all_methods(page, stress_lake, report_lake):
    open_page(page, stress_lake, get_report_key("signal"))
    search = page.get_by_role("searchbox", name="Search all loci")
    assert len(get_visible_cells(page, "joint", 1)) == 25
    search.fill("ID2999x")
    assert [lead.split()[0] for lead in get_visible_cells(page, "joint", 5)] == ["id2999x"]
    assert get_visible_cells(page, "gknow", 1) == []
    search.fill("")
    page.get_by_role("combobox", name="Status").select_option("lost")
    page.locator("#joint-loci").get_by_role("button", name="Show all").click()
    assert get_visible_cells(page, "joint", 1) == ["lost"] * 100

    open_page(page, report_lake, get_report_key("signal"))
    locus = max(report_lake.loci("signal").to_pylist(), key=lambda locus: locus["last_pos"] - locus["first_pos"])
    search.fill(f"chr{locus['chrom']}:{(locus['first_pos'] + locus['last_pos']) // 2:,}")
    assert get_visible_cells(page, "joint", 2) == [f"{locus['chrom']}:{locus['lead_pos']:,}"]
    assert len(get_visible_cells(page, "gknow", 2)) == 1


def test_changed_loci_link_to_regional_plots(page, stress_lake):
    open_page(page, stress_lake, get_report_key("signal"))
    links = page.locator("#joint-loci tbody a")
    names = links.evaluate_all("links => links.map(link => link.hash.slice(1))")
    assert len(set(names)) == 400
    assert page.evaluate(
        "async names => { const all = await loadAttachments(); return names.every(n => all[n]) }", names
    )
    for _ in range(2):
        links.first.click()
        expect(page.locator("dialog svg")).to_contain_text("Chromosome")
        expect(page.locator("dialog dl")).to_contain_text("gained")
        name, svg = click_and_download(page, page.locator("dialog").get_by_role("button", name="Save SVG"))
        assert name == f"signal.{names[0]}.svg"
        assert ElementTree.fromstring(svg).tag.endswith("svg")
        page.keyboard.press("Escape")
        page.wait_for_function("location.hash === ''")


def test_downloads_are_named_by_trait_and_match_the_export(page, report_lake, tmp_path):
    open_page(page, report_lake, get_report_key("signal"))
    name, table = click_and_download(
        page, page.locator("#joint-loci").get_by_role("button", name="Download all as TSV")
    )
    (exported,) = map(Path, report_lake.export(tmp_path, format="loci", trait="signal", method="joint"))
    assert (name, table) == (exported.name, exported.read_text())
    assert all(0 < float(row["p"]) < 1 for row in csv.DictReader(table.splitlines(), delimiter="\t"))
    name, svg = click_and_download(page, page.locator("#joint-miami .save"))
    assert name == "signal.joint-miami.svg"
    assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_print_view_has_headings_and_all_matching_rows(page, stress_lake):
    open_page(page, stress_lake, get_report_key("signal"))
    page.get_by_role("combobox", name="Status").select_option("lost")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    table = page.locator("#joint-loci")
    assert get_visible_cells(page, "joint", 1) == ["lost"] * 100
    assert table.locator("th").first.inner_text() == "Status"
    assert table.locator("output").inner_text() == "100 of 3,000 rows match status lost."
    assert page.locator("details:not([open])").count() == 0
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert len(get_visible_cells(page, "joint", 1)) == 25


def test_index_links_to_a_trait_with_special_characters(page, report_lake):
    open_page(page, report_lake, REPORT_INDEX_KEY)
    page.get_by_role("link", name=SPECIAL_NAME).click()
    page.wait_for_url("**/traits/*")
    assert page.locator("h1").inner_text() == SPECIAL_NAME
    page.get_by_role("link", name="All traits").click()
    expect(page.locator("h1")).to_have_text("3 traits")


@pytest.mark.parametrize("lake", ["report_lake", "stress_lake", "related_lake"])
def test_every_regional_plot_has_finite_coordinates(request, page, lake):
    open_page(page, request.getfixturevalue(lake), get_report_key("signal"))
    script = """async () => Object.values(await loadAttachments())
        .filter(data => data.window).map(data => createRegionalPlot(data).outerHTML)"""
    plots = page.evaluate(script)
    assert plots
    assert not [plot for plot in plots if re.search("NaN|Infinity|undefined", plot)]


@pytest.mark.parametrize("lake", ["stress_lake", "related_lake"])
def test_leading_regional_plot_has_the_labels_of_the_matplotlib_figure(request, page, lake):
    lake = request.getfixturevalue(lake)
    figure = create_trait_figures(lake.store, "signal", read_catalog(lake.store)["signal"].current)["joint-region-1"]
    expected = {text.get_text() for ax in figure.axes for text in [*ax.texts, ax.xaxis.label, ax.yaxis.label]} - {""}
    open_page(page, lake, get_report_key("signal"))
    expect(page.locator("#joint-region-1 svg")).to_be_visible()
    name, svg = click_and_download(page, page.locator("#joint-region-1 .save"))
    assert name == "signal.joint-region-1.svg"
    assert expected <= {text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")}


def search_loci(page, query):
    page.get_by_role("searchbox", name="Search all loci").fill(query)
    return get_visible_cells(page, "joint", 2)


def test_search_by_chromosome_range_and_position(page, report_lake):
    loci = report_lake.loci("signal").to_pylist()
    chrom, lead = loci[0]["chrom"], loci[0]["lead_pos"]
    open_page(page, report_lake, get_report_key("signal"))
    on_chromosome = {f"{chrom}:{other['lead_pos']:,}" for other in loci if other["chrom"] == chrom}
    assert set(search_loci(page, f"chr{chrom}")) == on_chromosome
    for dash in ("-", "–", " — "):
        assert search_loci(page, f"{chrom}:{lead - 1:,}{dash}{lead + 1:,}") == [f"{chrom}:{lead:,}"]
    locus = next(locus for locus in loci if len(locus["chrom"]) == 2)
    assert search_loci(page, f"{locus['chrom'][1]}:{locus['lead_pos']}") == []


def test_search_finds_a_gene_inside_a_locus(page, report_lake):
    open_page(page, report_lake, get_report_key("signal"))
    genes = load_current_report(report_lake, "signal").runs[0].manifest.annotations["genes"].dataset
    table = report_lake.store.read_table(genes.get_file_key("annotations", "genes")).to_pylist()
    locus, gene = next(
        (locus, gene)
        for locus in report_lake.loci("signal").to_pylist()
        for gene in table
        if gene["chrom"] == locus["chrom"]
        and locus["first_pos"] <= gene["first_base"] <= locus["last_pos"]
        and gene["name"] not in locus["nearest_genes"]
    )
    assert f"{locus['chrom']}:{locus['lead_pos']:,}" in search_loci(page, gene["name"])
    assert gene["name"] in page.locator("#joint-loci tbody tr:visible").first.get_attribute("data-note")


def test_search_is_applied_after_back(page, report_lake):
    open_page(page, report_lake, get_report_key("signal"))
    locus = report_lake.loci("signal").to_pylist()[0]
    search_loci(page, f"{locus['chrom']}:{locus['lead_pos']}")
    page.get_by_role("link", name="All traits").click()
    page.wait_for_url("**/index.html")
    page.go_back()
    expect(page.locator("#joint-loci tbody tr:visible")).to_have_count(1)


def test_sorting_shows_the_first_row(page, report_lake):
    page.set_viewport_size({"width": 1280, "height": 300})
    open_page(page, report_lake, get_report_key("signal"))
    rows = page.locator("#joint-loci tbody tr:visible")
    rows.last.scroll_into_view_if_needed()
    expect(rows.first).not_to_be_in_viewport()
    page.locator("#joint-loci th button").get_by_text("p", exact=True).click()
    expect(rows.first).to_be_in_viewport()


def test_loci_rows_are_short_and_p_values_fit_a_phone(page, report_lake):
    open_page(page, report_lake, get_report_key("signal"))
    rows = page.locator("#joint-loci tbody tr:visible")
    assert max(rows.evaluate_all("rows => rows.map(row => row.offsetHeight)")) < 140
    page.set_viewport_size({"width": 360, "height": 640})
    rows.first.scroll_into_view_if_needed()
    for column in (6, 7):
        expect(rows.first.locator(f"td:nth-child({column})")).to_be_in_viewport(ratio=0.99)


def test_matching_rows_can_be_downloaded(page, report_lake):
    open_page(page, report_lake, get_report_key("signal"))
    page.get_by_role("combobox", name="Status").select_option("gained")
    name, table = click_and_download(page, page.locator("#joint-loci .matching"))
    expected = {locus["lead_id"] for locus in report_lake.loci("signal").to_pylist() if locus["status"] == "gained"}
    assert name == "signal.joint.loci.matching.tsv"
    assert {row["lead_id"] for row in csv.DictReader(table.splitlines(), delimiter="\t")} == expected


def count_printed_pages(page):
    return len(re.findall(rb"/Type /Page\b", page.pdf()))


def test_printout_has_at_least_20_loci_a_page(page, report_lake):
    open_page(page, report_lake, get_report_key("signal"))
    page.add_style_tag(content="body > :not(main), main > :not(#loci) { display: none }")
    assert count_printed_pages(page) <= page.locator(".loci tbody tr").count() / 20 + 1


def test_open_plot_names_its_trait_and_lead_and_prints_alone(page, report_lake):
    open_page(page, report_lake, get_report_key("signal"))
    link = page.locator("#joint-loci tbody a").first
    link.click()
    expect(page.locator("dialog svg .title")).to_have_text(re.compile(f"^signal: .+ at {link.text_content()}$"))
    page.emulate_media(media="print")
    expect(page.locator("dialog svg")).to_be_visible()
    assert count_printed_pages(page) == 1


def test_index_searches_the_loci_of_all_traits(page, many_traits_lake):
    open_page(page, many_traits_lake, REPORT_INDEX_KEY)
    conditions = {
        "G2X6": "'G2X6' IN string_split(nearest_genes, ', ')",
        "chr3:2,000,000–9,000,000": "chrom = '3' AND first_pos <= 9e6 AND last_pos >= 2e6",
    }
    for query, condition in conditions.items():
        traits = many_traits_lake.sql(f"SELECT trait FROM loci WHERE {condition}")[0].to_pylist()
        page.get_by_role("searchbox", name="Search the loci of all traits").fill(query)
        expect(page.locator("#loci p[role=status]")).to_have_text(f"{len(traits)} loci in {len(set(traits))} traits.")


def test_index_lists_the_shared_loci_of_the_view_and_marks_the_borrowed(page, many_traits_lake):
    query = "SELECT chrom, lead_pos FROM shared_loci WHERE trait = 't00' AND other_trait = 't01' ORDER BY ALL"
    shared = many_traits_lake.sql(query).to_pylist()
    open_page(page, many_traits_lake, REPORT_INDEX_KEY)
    rows = page.locator("#shared tbody tr")
    expect(rows).to_have_count(len(shared))
    cells = rows.evaluate_all("rows => rows.map(row => [row.cells[0].textContent, row.cells[4].textContent])")
    assert cells == [[f"{row['chrom']}:{row['lead_pos']:,}", "borrowed" * (row["chrom"] == "1")] for row in shared]
    assert {mark for _, mark in cells} == {"borrowed", ""}


def test_report_and_index_give_the_same_answer_on_shared_samples(page, many_traits_lake):
    open_page(page, many_traits_lake, get_report_key("t00"))
    table, sentence = page.get_by_role("region", name="related traits"), "the studies share samples or confounding"
    for text in ("0.20 to 0.40", sentence, "it looks filtered by p-value"):
        expect(table).to_contain_text(text)
    table.get_by_role("link", name="t02").click()
    expect(page.locator("#shared li")).to_contain_text(f"0.20 to 0.40. The bounds exclude 0, so {sentence}")
    page.get_by_role("combobox", name="Second trait").select_option("t03")
    expect(page.locator("#shared li")).to_contain_text("left out (it looks filtered by p-value)")


def test_index_shows_its_last_trait_and_notes_on_a_phone(page, many_traits_lake):
    page.set_viewport_size({"width": 360, "height": 640})
    open_page(page, many_traits_lake, REPORT_INDEX_KEY)
    assert page.locator(".overview .rows").evaluate("rows => rows.scrollHeight <= rows.clientHeight")
    expect(page.locator(".overview tbody tr").last.get_by_text("a ranking, not a test")).to_be_visible()


def test_link_and_borrowed_mark_follow_a_renamed_related_trait(page, many_traits_lake, tmp_path):
    lake = open_lake(shutil.copytree(many_traits_lake.store.root, tmp_path / "lake"))
    lake.rename("t02", "renamed")
    lake.store.write(REPORT_INDEX_KEY, render_index_page(lake.store, read_catalog(lake.store), {}).html.encode())
    open_page(page, lake, get_report_key("t00"))
    page.get_by_role("region", name="related traits").get_by_role("link", name="t02").click()
    expect(page.locator("#shared li")).to_contain_text("renamed as evidence for t00: used.")
    assert page.evaluate("async () => (await loadTraits()).get('t00').used") == ["renamed"]
    assert "other=renamed" in render_trait_page(lake.store, "t00", read_catalog(lake.store)["t00"].current)
