"""Inputs and lake on S3."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake.opening import create_store
from tests import servers, tiny
from tests.cloud.support import compute_fingerprints

SPECIAL_TRAIT_NAME = "LDL/HDL ratio 100% [β]*?#&='x'"


def test_rerun_downloads_no_input_and_writes_no_data(inputs, populated_lake, traffic):
    gwasprio.run_config(inputs.config, populated_lake)  # caches the digests of the S3 inputs
    traffic.requests.clear()
    outcome = gwasprio.run_config(inputs.config, populated_lake)

    assert {method.state for trait in outcome.traits for method in trait.methods} == {"unchanged"}
    downloads = [
        request.path
        for request in traffic.requests
        if request.method == "GET" and request.path.startswith("/gwas/inputs/")
    ]
    assert downloads == ["/gwas/inputs/traits.toml"]
    assert all("/leases/" in request.path for request in traffic.requests if request.method == "PUT")


def test_overwritten_input_gets_new_version(inputs, prefix, s3):
    versions = []
    for number in (1, 2):
        s3.pipe_file(f"{prefix}/study.tsv.gz", s3.cat_file(inputs.get_study_location(number)))
        outcome = gwasprio.ingest(f"{prefix}/study.tsv.gz", f"{prefix}/lake", build="GRCh37")
        versions.append(outcome.traits[0].manifest["version"])
    assert versions[0] != versions[1]


def test_trait_name_with_special_characters_works_in_every_command(inputs, prefix, s3, expected):
    options = {
        "trait": SPECIAL_TRAIT_NAME,
        "scores": f"{inputs.directory}/active.bed",
        "methods": "genowap",
        "report": False,
    }
    gwasprio.run(inputs.get_study_location(1), f"{prefix}/lake", bins=5, **options)
    lake = gwasprio.run(inputs.get_study_location(1), f"{prefix}/lake", **options).lake

    assert len(lake.gc(delete=True)) == 2  # the run and its gene analysis
    assert [(row.trait, row.state) for row in lake.status()] == [(SPECIAL_TRAIT_NAME, "current")]
    variants = compute_fingerprints(f"{prefix}/lake")["genowap", SPECIAL_TRAIT_NAME]["variants"]
    assert variants == expected["genowap", "study_1"]["variants"]
    lake.export(f"{prefix}/out")
    exported = pq.read_table(f"{prefix}/out".removeprefix("s3://"), filesystem=s3)
    assert exported["trait"].to_pylist() == [SPECIAL_TRAIT_NAME] * variants


def test_hive_directory_is_ingested_as_one_input(local_inputs, prefix, s3):
    study = pyarrow.csv.read_csv(
        local_inputs.get_study_location(1), parse_options=pyarrow.csv.ParseOptions(delimiter="\t")
    )
    pq.write_to_dataset(study, f"{prefix}/height".removeprefix("s3://"), ["chromosome"], filesystem=s3)
    s3.pipe_file(f"{prefix}/height/_SUCCESS", b"")

    lake = gwasprio.ingest(f"{prefix}/height", f"{prefix}/lake", build="GRCh37").lake

    ingested = lake.sql("SELECT chrom::BIGINT AS chrom, pos FROM sumstats WHERE trait = 'height' ORDER BY ALL")
    assert ingested["chrom"].to_pylist() == study["chromosome"].to_pylist()
    assert ingested["pos"].to_pylist() == study["base_pair_location"].to_pylist()


def test_sql_reads_and_writes_s3(cli, populated_lake, s3, expected):
    output_url = f"{populated_lake}-answer.csv"
    cli("sql", populated_lake, "SELECT count(*) AS n FROM results", "--out", output_url)
    assert s3.cat_file(output_url).decode().split() == ["n", str(sum(run["variants"] for run in expected.values()))]


def test_tsv_export_matches_local_export(local_lake, populated_lake, s3, tmp_path):
    export_options = {"format": "tsv", "trait": "study_1", "method": "joint"}
    (local,) = gwasprio.open_lake(local_lake).export(tmp_path, **export_options)
    (remote,) = gwasprio.open_lake(populated_lake).export(f"{populated_lake}-out", **export_options)
    assert gzip.decompress(s3.cat_file(remote)) == gzip.decompress(Path(local).read_bytes())


def test_only_requested_columns_of_large_table_are_downloaded(prefix, traffic):
    store, numbers = create_store(prefix), pa.array(range(500_000))
    store.write_table("table", pa.table(dict.fromkeys("abcd", numbers)), compression="none", use_dictionary=False)
    traffic.downloads.clear()
    assert store.read_table("table", ["c"]) == pa.table({"c": numbers})
    assert sum(traffic.downloads) < store.list_sizes()["table"] / 2


@pytest.mark.parametrize("credentials", ["none", "refused"])
def test_public_bucket_is_read_anonymously(local_inputs, s3, tmp_path, traffic, credentials):
    bucket = f"public-{credentials}"
    s3.mkdir(bucket)
    s3.put_file(local_inputs.get_study_location(1), f"{bucket}/study.tsv.gz")
    public_statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*"}
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    policy = {"Version": "2012-10-17", "Statement": [public_statement | {"Resource": resources}]}
    s3.call_s3("put_bucket_policy", Bucket=bucket, Policy=json.dumps(policy))

    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") if credentials == "none" else ()
    traffic.intercept = lambda request: 403 if "Authorization" in request.headers else None
    arguments = servers.build_command(
        "gwasprio", "ingest", f"s3://{bucket}/study.tsv.gz", "--lake", tmp_path, "--build=GRCh37"
    )
    subprocess.run(arguments, env={name: value for name, value in os.environ.items() if name not in keys}, check=True)
    assert gwasprio.open_lake(tmp_path).traits() == ["study"]


def test_requester_pays_bucket_requires_opt_in(inputs, tmp_path, traffic):
    def require_payer_header(request):
        return None if request.headers.get("x-amz-request-payer") == "requester" else 403

    traffic.intercept = require_payer_header
    with pytest.raises(gwasprio.InputError, match="FSSPEC_S3_REQUESTER_PAYS=true"):
        gwasprio.ingest(inputs.get_study_location(1), tmp_path)
    arguments = servers.build_command("gwasprio", "ingest", inputs.get_study_location(1), "--lake", tmp_path)
    subprocess.run(arguments, env=os.environ | {"FSSPEC_S3_REQUESTER_PAYS": "true"}, check=True)
    assert "metadata 0" in gwasprio.run(None, tmp_path, trait="study_1", dry_run=True).traits[0].record.inputs


def test_format_1_lake_on_s3_can_be_read_migrated_renamed_and_repaired(old_lake, prefix, s3, traffic):
    s3.pipe(
        {f"{prefix}/{path.relative_to(old_lake)}": content for path, content in tiny.read_all_files(old_lake).items()}
    )
    lake, before = gwasprio.open_lake(prefix), tiny.get_result_checksums(gwasprio.open_lake(old_lake))
    traffic.requests.clear()
    assert tiny.get_result_checksums(lake) == before
    assert {request.method for request in traffic.requests} <= {"GET", "HEAD"}

    lake.rename("plain", "größer")
    lake.gc(delete=True)
    s3.rm_file(f"{prefix}/current/current.parquet")
    assert [fault.repaired for fault in lake.verify(repair=True)] == [True]
    assert tiny.get_result_checksums(lake) == {
        (trait.replace("plain", "größer"), method): rows for (trait, method), rows in before.items()
    }
    s3.pipe_file(s3.glob(f"{prefix}/loci/*/*/*/*")[0], b"PAR1")
    assert [fault.file.split("/")[0] for fault in lake.verify()] == ["loci"]


def test_error_names_missing_bucket(inputs):
    with pytest.raises(gwasprio.LakeError, match=r"s3://absent/lake cannot be used: .*bucket does not exist"):
        gwasprio.run_config(inputs.config, "s3://absent/lake")


def test_credentials_in_s3_url_are_rejected_and_not_echoed(inputs):
    with pytest.raises(gwasprio.InputError, match="takes no credentials") as error:
        gwasprio.run_config(inputs.config, "s3://someone:hunter2@gwas/lake")
    assert "hunter2" not in str(error.value)
