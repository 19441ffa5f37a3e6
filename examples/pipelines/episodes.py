"""Robot learning: the episodes of a TensorFlow Datasets folder (RLDS) become shuffled windows of frames."""

import json
import tempfile
from pathlib import Path

import numpy as np
import simplejpeg

import feedline as fl

WINDOW, SIZE, BUFFER = 4, 64, 2000


def windows(episode):
    steps = episode["steps"]
    index = fl.arange(steps["action"].shape[0] - WINDOW + 1)[:, None] + np.arange(WINDOW)
    return {key: value[index] for key, value in (steps["observation"] | {"action": steps["action"]}).items()}


def pipeline(folder, batch_size=128):
    episodes = fl.read_tfds(folder, "train").shuffle().repeat()
    return episodes.map(windows).unbatch().shuffle(BUFFER).batch(batch_size)


def write_records(folder, count=512):
    """A folder as TensorFlow Datasets prepares it: one Example for each episode, and two JSON files."""
    rng = np.random.default_rng(0)

    def record(steps):
        film = fl.image.resize(rng.integers(0, 256, (16, 48, 3), "uint8"), SIZE, 3 * SIZE)
        frames = [simplejpeg.encode_jpeg(film[:, step : step + SIZE].copy(), 95) for step in range(steps)]
        state, action = rng.random((2, steps * 7), "float32")
        return {"steps/observation/image": frames, "steps/observation/state": state, "steps/action": action}

    def feature(class_name, **content):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", **content}

    def group(**features):
        return feature("features_dict.FeaturesDict", featuresDict={"features": features})

    vector = feature("tensor_feature.Tensor", tensor={"shape": {"dimensions": ["7"]}, "dtype": "float32"})
    shape = {"dimensions": [str(SIZE), str(SIZE), "3"]}
    image = feature("image_feature.Image", image={"shape": shape, "dtype": "uint8", "encodingFormat": "jpeg"})
    step = group(observation=group(image=image, state=vector), action=vector)
    features = group(steps=feature("dataset_feature.Dataset", sequence={"feature": step, "length": "-1"}))

    records = map(record, rng.integers(20, 60, count))
    paths = fl.write_tfrecords(folder / "robot-train.tfrecord", records, shards=8)
    split = {"name": "train", "shardLengths": [str(len(fl.read_records(path))) for path in paths]}
    (folder / "dataset_info.json").write_text(json.dumps({"name": "robot", "splits": [split]}))
    (folder / "features.json").write_text(json.dumps(features))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_records(Path(folder), 16)
        ds = pipeline(Path(folder))
        print(ds.explain(), ds.first(), sep="\n")
