import re
from pathlib import Path

import numpy as np

import feedline as fl

README = (Path(__file__).parents[1] / "README.md").read_text()


def test_the_pipeline_runs_and_has_the_spec_that_it_states(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fl.write_tfrecords("cifar/train.tfrecords", [{"image": np.random.bytes(3072), "label": 1}])
    code = re.search(r"```py\n(.*?)```", README, re.DOTALL)[1]
    names = {}
    exec(code.replace("    ...", "    break"), names)
    assert f"# {names['ds'].spec}\n" in code
    assert names["batch"]["image"].shape == (128, 32, 32, 3)
