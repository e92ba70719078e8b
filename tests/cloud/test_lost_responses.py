"""Model-based test: random lake commands on S3, while the responses to executed requests are lost."""

import random
from dataclasses import dataclass, replace

import pytest

import gwasprio_dask as gwasprio
from gwasprio_dask.lake import catalog
from tests import tiny
from tests.servers import ResponseFault

TRAIT_NAMES = ("a", "EFO:0004339", "Sjögren's")
COMMANDS = ("run", "run", "rename", "rename", "pin", "pin", "remove", "gc")
ROUND_COUNT = 2


@dataclass(frozen=True)
class ExpectedEntry:
    """The indices of a trait's latest study, and of the study that it is pinned to."""

    latest: int
    pinned: int | None = None

    @property
    def current(self):
        return self.latest if self.pinned is None else self.pinned


def apply_command(command, lake, model, rng, run_study):
    """Apply `command` to a random trait, in `lake` and in `model`, which maps names to their `ExpectedEntry`."""
    name = rng.choice(TRAIT_NAMES if command == "run" or not model else sorted(model))
    unused_names = [other for other in TRAIT_NAMES if other not in model]
    if command == "run" or not model:
        study_index = rng.randrange(2)
        run_study(study_index, name)
        model[name] = ExpectedEntry(study_index, model[name].pinned if name in model else None)
    elif command == "rename" and unused_names:
        lake.rename(name, unused_names[0])
        model[unused_names[0]] = model.pop(name)
    elif command == "pin":
        lake.pin(name)
        model[name] = replace(model[name], pinned=model[name].current)
    elif command == "remove":
        if model[name].pinned is not None:
            lake.unpin(name)
        lake.remove(name)
        del model[name]
    else:
        lake.gc(delete=True)


@pytest.mark.parametrize("seed", range(2))
def test_random_commands_succeed_and_match_model(seed, prefix, traffic, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.0)  # no delay between attempts
    studies = [tiny.write_study(tmp_path / f"study_{index}.tsv", index) for index in range(2)]
    reference = tiny.get_result_checksums(tiny_run(studies).lake)
    rng, fault_rng, lost_requests = random.Random(seed), random.Random(seed), []

    def lose_response(request):
        if fault_rng.random() >= (0.4 if request.conditions else 0.05):
            return None
        lost_requests.append(request)
        return ResponseFault.LOST

    def run_study(study_index, name):
        tiny_run(studies[study_index], prefix, trait=name, replace=True)

    traffic.intercept = lose_response
    run_study(0, "a")
    lake, model = gwasprio.open_lake(prefix), {"a": ExpectedEntry(0)}
    for command in rng.sample(COMMANDS * ROUND_COUNT, len(COMMANDS) * ROUND_COUNT):
        apply_command(command, lake, model, rng, run_study)
        assert tiny.get_result_checksums(lake) == {
            (name, "genowap"): reference[f"study_{entry.current}", "genowap"] for name, entry in model.items()
        }
        assert catalog.decode_backup(lake.store.read(catalog.BACKUP_KEY)) == catalog.read_state(lake.store)
    assert lake.verify() == []
    assert any(request.conditions and request.path.endswith("current.parquet") for request in lost_requests)
