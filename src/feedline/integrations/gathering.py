"""Completing one rank's state with the other ranks' lanes, since frameworks save the first rank's alone.

A collective call would hang if only one rank asked for a state. So each rank that is asked leaves its lanes
in `torch.distributed`'s store, and the first rank takes those that come in time. Any others are replayed.
"""

import collections
import os
import pickle
import time

import torch.distributed as dist

from feedline.core.keys import key_of
from feedline.integrations.pipeline import Pipeline, State

_PATIENCE = 5.0  # Seconds.
_KEPT = 8  # States. A loader may ask for one at each step, and ranks may be some steps apart.

# By fingerprint and rank. It tells apart pipelines that look alike.
_built: collections.Counter[tuple[int, int]] = collections.Counter()


class Gathering:
    def __init__(self, dataset: Pipeline) -> None:
        self._rank, self._ranks = dataset.stage.distributed.rank, dataset.stage.distributed.ranks
        fingerprint = int(key_of(*dataset.state_dict()["stages"], self._ranks))
        _built[fingerprint, self._rank] += 1
        self._name = f"feedline/{fingerprint}/{_built[fingerprint, self._rank]}"
        self._left: collections.deque[str] = collections.deque()
        self._missed: list[str] = []  # The keys that did not come last time.

    def completed(self, state: State) -> State:
        is_joined = dist.is_available() and dist.is_initialized() and 1 < self._ranks <= dist.get_world_size()
        if not (is_joined and state["position"]):
            return state
        store = dist.distributed_c10d._get_default_store()
        keys = [f"{self._name}/{state['epoch']}/{state['position']}/{rank}" for rank in range(self._ranks)]
        if (own := keys.pop(self._rank)) not in self._left:
            store.set(own, pickle.dumps(state["lanes"]))
            self._left.append(own)
            if len(self._left) > _KEPT:
                store.delete_key(self._left.popleft())
        if self._rank and os.environ.get("LOCAL_RANK") != "0":  # Some jobs save on each host.
            return state
        # Ranks that never answered the last time are not waited for again.
        deadline = time.monotonic() + _PATIENCE * (not self._missed or store.check(self._missed))
        while not (have_come := store.check(keys)) and time.monotonic() < deadline:
            time.sleep(0.005)
        self._missed = [] if have_come else keys
        for lanes in store.multi_get(keys) if have_come else ():
            state["lanes"] = pickle.loads(lanes) | state["lanes"]
        return state
