"""The converted rows are independent of dialect, row order, file split, block size and thread count."""

import gzip
import math
import random

import pytest

from gwasprio_dask.formats import text
from gwasprio_dask.formats.sumstats import writer


def make_random_variants(rng, count):
    positions = sorted({(rng.choice(["1", "2", "22", "X"]), rng.randint(1, 5000)) for _ in range(count)})
    rng.shuffle(positions)
    return [
        (
            chrom,
            pos,
            f"rs{i}",
            rng.choice(["A", "CT", "G"]),
            round(rng.gauss(0, 1), 4),
            rng.random() ** rng.choice([1, 40]),
        )
        for i, (chrom, pos) in enumerate(positions)
    ]


def encode_in_random_dialect(rng, variants):
    delimiter = rng.choice(["\t", ",", ";", " ", "   "])
    decimal_point = rng.choice(".,") if delimiter != "," else "."
    quote, prefix = rng.choice(["", "", '"']), rng.choice(["", "chr"])
    missing = rng.choice(["NA", ".", "#N/A"] + [""] * (" " not in delimiter))
    convert_case = rng.choice([str.lower, str.upper])
    spellings = [
        "chr chrom",
        "pos bp base_pair_location",
        "snp rsid",
        "a1 effect_allele",
        "beta b",
        "p p-value",
        "note",
    ]
    header = [convert_case(rng.choice(names.split())) for names in spellings]
    order = rng.sample(range(len(header)), len(header))

    def format_line(cells):
        return delimiter.join(f"{quote}{cells[index]}{quote}" for index in order)

    lines = [*rng.choice([[], ["Results of 2024", ""], ["## made by hand, in 2 days"]]), format_line(header)]
    non_data_line_rate = rng.choice([0, 0.05])
    for chrom, pos, rsid, allele, beta, p in variants:
        numbers = [repr(number).replace(".", decimal_point) for number in (beta, p)]
        lines.append(
            format_line([prefix + chrom, pos, rsid, convert_case(allele), *numbers, rng.choice([missing, "ok"])])
        )
        if rng.random() < non_data_line_rate:
            lines.append(rng.choice(["", "# comment", format_line(header)]))
    ending = rng.choice(["\n", "\r\n", "\r"])
    content = (rng.choice(["", "\ufeff"]) + ending.join(lines) + rng.choice(["", ending])).encode()
    return rng.choice([bytes, gzip.compress])(content)


@pytest.mark.parametrize("seed", range(60))
def test_random_tables_round_trip_in_random_dialects(ingest, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", rng.choice([701, 1 << 20]))
    variants = make_random_variants(rng, rng.choice([5, 150]))
    result = ingest(encode_in_random_dialect(rng, variants), threads=rng.choice([1, 3]))
    names = ("chrom", "pos", "variant_id", "effect_allele", "beta", "neg_log10_p")
    expected = [(*variant[:5], pytest.approx(-math.log10(variant[5]), rel=1e-15)) for variant in sorted(variants)]
    assert [tuple(row[name] for name in names) for row in result.rows] == expected
    assert result.summary.rows_read == len(variants)


def test_result_is_independent_of_order_files_and_threads(ingest, monkeypatch):
    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", 500)
    rng = random.Random(1)
    rows = [
        f"{rng.randint(1, 2)} {rng.randint(1, 40)} {rng.choice('ACG')} T 0.{rng.randint(1, 3)}\n" for _ in range(400)
    ]
    header = "CHR BP A1 A2 P\n"
    expected = ingest(header + "".join(sorted(rows)))
    monkeypatch.setattr(writer, "_MAX_BUFFERED_BYTES", 3000)
    assert ingest(header + "".join(rows[200:]), header + "".join(rows[:200]), threads=3).rows == expected.rows
    assert expected.summary.kept == len(set(rows))


@pytest.mark.parametrize("threads", [1, 3])
def test_non_contiguous_chromosome_gives_the_same_result(ingest, monkeypatch, threads):
    def format_row(chrom, pos, p):
        return f"{chrom} {pos} A T {p}\n"

    chr1_rows = [
        format_row(1, 5, 0.1),
        format_row(1, 5, 0.2),
        format_row(1, 6, 0),
        *(format_row(1, pos, 0.123) for pos in range(10, 200)),
    ]
    chr2_rows = [format_row(2, pos, 10.0**-pos) for pos in range(1, 200)]
    late_chr1_rows = [
        format_row(1, 5, 0.1),
        format_row(1, 10, 0.5),
        format_row(1, 11, 0.123),
        format_row(1, 1, 0.3),
        *2 * [format_row(1, 260_000_000, 0.3)],
    ]
    header = "CHR BP A1 A2 P\n"
    expected = ingest(header + "".join(chr1_rows + late_chr1_rows + chr2_rows))
    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", 500)
    actual = ingest(header + "".join(chr1_rows + chr2_rows + late_chr1_rows), threads=threads)
    assert (actual.rows, actual.summary) == (expected.rows, expected.summary)
    assert actual.summary.filtered_reasons == {"exact duplicate": 3}
    assert actual.summary.flagged == {"p_zero": 1, "conflicting_duplicate": 4}
    assert actual.summary.rejected_reasons == {"position beyond the end of the chromosome": 1}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("unsorted_count", [0, 1, 30])
def test_a_sorted_study_is_written_in_parts_with_the_same_result(ingest, monkeypatch, threads, unsorted_count):
    rng, header = random.Random(unsorted_count), "CHR BP A1 A2 P\n"
    positions = sorted((rng.choice([1, 2]), rng.randrange(1, 900)) for _ in range(2000))
    rows = [f"{chrom} {pos} A {rng.choice('CG')} {rng.choice([0.1, 0.2, 0.3])}\n" for chrom, pos in positions]
    for _ in range(unsorted_count):
        rows.insert(rng.randrange(1500, 2000), rows.pop(rng.randrange(1500)))
    expected = ingest(header + "".join(rows))

    part_sizes, append = [], writer.ChromosomeFile.append

    def record_and_append(file, parts, *zero_replacement):
        part_sizes.append(sum(map(len, parts)))
        append(file, parts, *zero_replacement)

    monkeypatch.setattr(writer.ChromosomeFile, "append", record_and_append)
    monkeypatch.setattr(text.reader, "_CHUNK_BYTES", 200)
    monkeypatch.setattr(writer, "ROW_GROUP_SIZE", 50)
    actual = ingest(header + "".join(rows), threads=threads)
    assert (actual.rows, actual.summary) == (expected.rows, expected.summary)
    assert expected.summary.kept == len(set(rows))
    assert unsorted_count or max(part_sizes) < 300
