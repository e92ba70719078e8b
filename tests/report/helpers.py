import re
from html import unescape

from gwasprio_dask import Lake
from gwasprio_dask.lake.catalog import read_catalog
from gwasprio_dask.lake.layout import get_report_key
from gwasprio_dask.report.data import ReportData, load_report_data

# HTML, mathtext, a format specifier, CJK characters and URL delimiters.
SPECIAL_NAME = '_<script>alert("x")</script> $\\frac{ 100% 精神分裂 a/b#?'
RELATED_TRAIT = "<b>; helper"  # contains the separator of reasons


def load_current_report(lake: Lake, trait: str) -> ReportData:
    return load_report_data(lake.store, trait, read_catalog(lake.store)[trait].current)


def replace_table(store, dataset, tree, table):
    """Overwrite a table of `dataset`, and record its new size so that the lake does not count it as damaged."""
    store.write_table(key := dataset.get_file_key(tree), table)
    manifest = store.read_json(dataset.manifest_key)
    manifest["files"][dataset.get_relative_name(key)] = len(store.read(key))
    store.write_json(dataset.manifest_key, manifest)


def read_page(lake, trait):
    return lake.store.read(get_report_key(trait)).decode()


def extract_text(page):
    return " ".join(unescape(re.sub(r"<(style|script)>.*?</\1>|<[^>]*>", " ", page, flags=re.S)).split())
