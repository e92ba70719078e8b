"""The partitions in Athena's table definitions."""

import re

from tests import tiny


def test_every_partition_is_added_with_its_value_and_location(tiny_run, tmp_path, prefix, s3):
    lake = tiny_run(tiny.write_study(tmp_path / "study.tsv"), prefix, trait="EFO:0004339's").lake
    definitions = lake.table_definitions("athena")
    partitions = re.findall(r"`trait` = '(.*?)', `run`.* LOCATION 's3://(.*)/'", definitions)
    files = [key for tree in ("results", "loci", "enrichment") for key in s3.find(f"{prefix}/{tree}")]
    assert len(files) > len(tiny.CHROMOSOMES)
    assert {(r"EFO:0004339\'s", key.rpartition("/")[0]) for key in files} <= set(partitions)
    assert "MSCK" not in definitions
