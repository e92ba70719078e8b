"""Model-based test: random sequences of commands, corruption and interruptions, checked against the expected state."""

import random
from dataclasses import dataclass, field, replace
from functools import cache

import pyarrow.parquet as pq
import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import leases
from gwasprio_dask.lake.layout import escape_partition_value
from gwasprio_dask.pipeline import run as driver
from tests import tiny

TRAIT_NAMES = ("a", "b c", "Sjögren's")
STEP_COUNT = 30


@dataclass(frozen=True)
class Version:
    """A study's seed, and the `bins` of its run, or None if it has no run."""

    seed: int
    bins: int | None


@dataclass(frozen=True)
class ExpectedEntry:
    latest: Version
    pinned: Version | None = None


@dataclass
class LakeStateMachine:
    rng: random.Random
    directory: object
    run: object
    monkeypatch: object
    traits: dict = field(default_factory=dict)

    @property
    def lake(self):
        return gwasprio.open_lake(self.directory / "lake")

    def run_trait(self, name, version):
        """Run or ingest `version`. The inputs are in the lake's `staging` directory, to check that gc keeps them."""
        study = self.directory / "lake/staging" / f"{version.seed}.tsv"
        self.run(study, trait=name, bins=version.bins, fit=version.bins is not None)

    def choose_command(self):
        """Return a random action, and the expected traits after it."""
        name, traits = self.rng.choice(TRAIT_NAMES), self.traits
        entry, unused_names = traits.get(name), [other for other in TRAIT_NAMES if other not in traits]
        kind = self.rng.choice(
            ["ingest", "run", "run", "pin", "rename", "remove", "gc"] if entry else ["ingest", "run"]
        )
        others = {other: value for other, value in traits.items() if other != name}
        if kind in ("ingest", "run"):
            requested = Version(self.rng.randrange(3), self.rng.choice([4, 5]) if kind == "run" else None)
            unchanged = entry and kind == "ingest" and entry.latest.seed == requested.seed
            after = ExpectedEntry(entry.latest if unchanged else requested, entry and entry.pinned)
            return lambda: self.run_trait(name, requested), others | {name: after}
        if kind in ("pin", "remove") and entry.pinned:
            return lambda: self.lake.unpin(name), others | {name: ExpectedEntry(entry.latest)}
        if kind == "pin":
            return lambda: self.lake.pin(name), others | {name: replace(entry, pinned=entry.latest)}
        if kind == "remove":
            return lambda: self.lake.remove(name), others
        if kind == "rename" and unused_names:
            return lambda: self.lake.rename(name, unused_names[0]), others | {unused_names[0]: entry}
        return lambda: self.lake.gc(delete=True), traits

    def run_step(self):
        action, after = self.choose_command()
        uniform_draw = self.rng.random()
        if uniform_draw < 0.25:
            with tiny.fail_after_writes(self.rng.randrange(14), self.monkeypatch):
                action()
            assert self.get_actual_state() in (self.get_expected_state(self.traits), self.get_expected_state(after))
            self.retry_action(action, after)
        else:
            action()
        self.traits = after
        if uniform_draw > 0.75:
            self.corrupt_and_repair()
        elif uniform_draw > 0.45 and self.traits:
            faults = (self.truncate_input, self.restore_from_backup, self.interrupt_export, self.rename_during_run)
            self.rng.choice([*faults, self.remove_on_full_disk])(self.rng.choice(sorted(self.traits)))
        assert self.get_actual_state() == self.get_expected_state(self.traits)

    def retry_action(self, action, after):
        """Repeat `action`, unless it was a rename or removal that was published before the interruption."""
        if set(self.lake.traits()) != set(after) or set(after) >= set(self.traits):
            action()

    def truncate_input(self, name):
        truncated = tiny.write_study(self.directory / "truncated.tsv", chromosomes=("1", "2"))
        with pytest.raises(gwasprio.InputError, match="--replace"):
            self.run(truncated, trait=name, fit=False)
        self.lake.gc(delete=True)

    def restore_from_backup(self, _name):
        self.lake.gc(delete=True)
        path = self.rng.choice(sorted((self.directory / "lake/sumstats").rglob("*.parquet")))
        backup = tiny.corrupt_page(path)
        assert self.lake.verify(repair=True)
        path.write_bytes(backup)
        assert self.lake.verify() == []

    def interrupt_export(self, name):
        """Each export overwrites the previous one, and must leave at most one run of the trait."""
        if (name, "genowap") not in self.get_expected_state(self.traits)[1]:
            return
        with tiny.fail_after_writes(self.rng.randrange(6), self.monkeypatch):
            self.lake.export(self.directory / "export", trait=name)
        paths = (self.directory / "export").glob(f"*/trait={escape_partition_value(name)}/*/*.parquet")
        assert len({pq.ParquetFile(path).read(["run"])[0][0].as_py() for path in paths}) <= 1

    def rename_during_run(self, name):
        """Swap two traits' names just before a run of `name` publishes."""
        seed, publish_trait = self.traits[name].latest.seed, driver.publish_trait
        other = next((other for other, entry in self.traits.items() if entry.latest.seed != seed), None)
        if other is None:
            return

        def swap_and_publish(*arguments, **options):
            for old_name, new_name in ((name, "temporary"), (other, name), ("temporary", other)):
                self.lake.rename(old_name, new_name)
            return publish_trait(*arguments, **options)

        with self.monkeypatch.context() as patch:
            patch.setattr(driver, "publish_trait", swap_and_publish)
            with pytest.raises(gwasprio.LakeError, match="renamed"):
                self.run_trait(name, Version(seed, 4))
        self.traits = self.traits | {name: self.traits[other], other: self.traits[name]}

    def remove_on_full_disk(self, name):
        if not self.traits[name].pinned:
            with tiny.simulate_full_disk(self.lake, self.monkeypatch):
                self.lake.remove(name)
            del self.traits[name]

    def corrupt_and_repair(self):
        root = self.directory / "lake"
        lake_files = [
            path
            for path in tiny.read_all_files(root)
            if path.suffix in (".parquet", ".json") and "staging" not in path.parts
        ]
        path = self.rng.choice([root / "current/current.parquet", *self.rng.sample(sorted(lake_files), 3)])
        content = path.read_bytes()
        path.unlink()  # a renamed trait's files are links to the old ones
        if self.rng.random() < 0.5:
            path.write_bytes(content[: len(content) // 2])
        try:
            self.lake.gc(delete=True)
        except gwasprio.LakeError as error:
            assert path.name in str(error)  # noqa: PT017
        self.lake.verify(repair=True)
        for name, entry in self.traits.items():
            for version in filter(None, (entry.pinned, entry.latest)):
                self.run_trait(name, version)
        self.lake.verify(repair=True)
        assert self.lake.verify() == []

    def get_actual_state(self):
        return sorted(self.lake.traits()), tiny.get_result_checksums(self.lake)

    def get_expected_state(self, traits):
        current = {name: entry.pinned or entry.latest for name, entry in traits.items()}
        return sorted(traits), {
            (name, "genowap"): self.get_reference_checksum(version) for name, version in current.items() if version.bins
        }

    def __post_init__(self):
        self.get_reference_checksum = cache(self._compute_reference_checksum)

    def _compute_reference_checksum(self, version):
        study, lake = self.directory / "lake/staging" / f"{version.seed}.tsv", self.directory / f"clean-{version}"
        return tiny.get_result_checksums(self.run(study, lake, trait="t", bins=version.bins).lake)["t", "genowap"]


@pytest.mark.parametrize("seed", range(4))
def test_random_commands_preserve_results_and_user_files(seed, tmp_path, tiny_run, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)  # the lease of an interrupted command expires immediately
    for study_seed in range(3):
        tiny.write_study(tmp_path / "lake/staging" / f"{study_seed}.tsv", study_seed)
    user_files, machine = (
        tiny.read_all_files(tmp_path / "lake"),
        LakeStateMachine(random.Random(seed), tmp_path, tiny_run, monkeypatch),
    )
    machine.run_trait("a", Version(0, 4))
    machine.traits = {"a": ExpectedEntry(Version(0, 4))}
    for _ in range(STEP_COUNT):
        machine.run_step()

    for name, entry in machine.traits.items():
        machine.lake.unpin(name)
        machine.run_trait(name, Version(entry.latest.seed, 4))
        tiny_run(tmp_path / "lake/staging" / f"{entry.latest.seed}.tsv", tmp_path / "clean", trait=name, bins=4)
    machine.lake.gc(delete=True)

    def read_data_files(lake):
        contents = tiny.read_all_files(tmp_path / lake)
        return {path.relative_to(tmp_path / lake): contents[path] for path in contents if path.name == "part-0.parquet"}

    assert read_data_files("lake") == read_data_files("clean")
    assert {row.state for row in machine.lake.status()} <= {"current"}
    assert user_files.items() <= tiny.read_all_files(tmp_path / "lake").items()
