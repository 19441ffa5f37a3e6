import io

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.recipes import imagenet


def jpeg(seed):
    with io.BytesIO() as file:
        pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((128, 96)).save(file, "JPEG")
        return file.getvalue()


def records(folder, labels):
    examples = [{"image/encoded": jpeg(label), "image/class/label": label} for label in labels]
    return fl.write_tfrecords(folder / "train.tfrecords", examples)


def test_evaluation_gives_every_image_once_as_pillow_prepares_it(tmp_path):
    ds = imagenet.load(records(tmp_path, [1, 2, 3, 4, 1000]), 4, train=False, size=42, channels_first=False)
    assert ds.spec == {"image": "float32[4, 42, 42, 3]", "label": "int64[4]", "valid": "bool[4]"}
    batches = list(ds)
    assert [batch["label"][batch["valid"]].tolist() for batch in batches] == [[0, 1, 2, 3], [999]]
    expected = (
        Image.open(io.BytesIO(jpeg(1000))).resize((64, 48), Image.Resampling.BILINEAR).crop((11, 3, 53, 45))
    )
    np.testing.assert_allclose(batches[1]["image"][0] * imagenet.STD + imagenet.MEAN, expected, atol=1.001)


def test_training_changes_with_the_epoch_and_repeats_with_the_seed(tmp_path):
    files = records(tmp_path, range(1, 10))
    ds = imagenet.load(files, 4, train=True, size=32)
    assert ds.spec == {"image": "float32[4, 3, 32, 32]", "label": "int64[4]"}
    first, second = list(ds), list(ds)
    assert len({label for batch in first for label in batch["label"]}) == 8
    assert first[0]["label"].tolist() != second[0]["label"].tolist()
    np.testing.assert_array_equal(
        imagenet.load(files, 4, train=True, size=32).first()["image"], first[0]["image"]
    )


def test_labels_that_count_from_zero_are_never_shifted_in_silence(tmp_path):
    files = records(tmp_path, [5, 0])
    with pytest.raises(fl.DataError, match=r"0 is not in .* from 1 to 1000") as caught:
        list(imagenet.load(files, 2, train=False))
    assert (caught.value.record, caught.value.feature) == (1, "image/class/label")
    assert imagenet.load(files, 2, train=False, first_label=0).first()["label"].tolist() == [5, 0]
