"""Runs that the release with version 1 states began go on with the batches that it would have given."""

import json

import pytest

import feedline as fl
from tests.engine.released import FOLDER, PIPELINES, digests

SAVED = json.loads((FOLDER / "states.json").read_text())
MOVED = ["stream split", "skipping split"]


@pytest.mark.parametrize("name", [name for name in SAVED if name not in MOVED])
def test_a_version_1_state_gives_the_batches_that_it_gave(name):
    ds = PIPELINES[name](FOLDER)
    ds.load_state_dict(SAVED[name]["state"])
    batches = iter(ds)
    first, again = digests([next(batches)]), PIPELINES[name](FOLDER)
    again.load_state_dict(batches.state_dict())
    found, expected = first + digests(batches), SAVED[name]["batches"]
    assert found == first + digests(again) and len(found) == len(expected)
    same = len(found) - (name == "pack")  # The copies that pad its last batch now have segment ids of 0.
    assert found[:same] == expected[:same]


@pytest.mark.parametrize("name", MOVED)
def test_the_split_of_a_stream_has_other_members_and_says_so(name):
    ds = PIPELINES[name](FOLDER)
    with pytest.raises(fl.StateError, match=r"(?s)in the test set.*released.py.*strict=False"):
        ds.load_state_dict(SAVED[name]["state"])
    ds.load_state_dict(SAVED[name]["state"], strict=False)
    assert digests(ds) == digests(ds.iterator(1))[1:]
