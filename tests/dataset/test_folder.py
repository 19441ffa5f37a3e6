import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import feedline as fl


def folder_of(root, *names):
    """Each file holds its own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return root


def contents(ds):
    return [(os.fsdecode(each["image"].item()), int(each["label"])) for each in ds]


def test_images_come_sorted_with_their_classes(tmp_path):
    names = ["cat/10.PNG", "cat/2.jpg", "cat/a/é 1.webp", "dog/x.JPEG"]
    ds = fl.read_image_folder(folder_of(tmp_path, *reversed(names)))
    assert ds.spec == {"image": "bytes[]", "label": "int64[]"}
    assert (
        contents(ds)
        == contents(pickle.loads(pickle.dumps(ds)))
        == list(zip(names, [0, 0, 0, 1], strict=True))
    )
    assert (len(ds), contents([ds[3]])) == (4, [("dog/x.JPEG", 1)])
    assert sorted(contents(ds.shuffle())) == contents(ds)
    assert list(ds.shuffle().batch(2).class_names) == ["cat", "dog"]


def test_clutter_is_ignored_in_silence(tmp_path, caplog):
    clutter = [".DS_Store", "cat/._1.jpg", "cat/Thumbs.db", "__MACOSX/cat/1.jpg", ".git/a.png", "README.md"]
    ds = fl.read_image_folder(folder_of(tmp_path, "cat/1.jpg", *clutter))
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    assert contents(ds) == contents(fl.read_image_folder(tmp_path)) == [("cat/1.jpg", 0)]
    assert not caplog.text


def test_what_may_be_data_is_left_out_with_a_warning(tmp_path, caplog):
    ds = fl.read_image_folder(folder_of(tmp_path, "ant/1.svg", "cat/1.jpg", "loose.jpg"))
    assert contents(ds) == [("cat/1.jpg", 1)]
    assert "left out 2 files" in caplog.text
    assert "'loose.jpg' and 'ant/1.svg'" in caplog.text
    assert "no images: 'ant'" in caplog.text


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_damaged_image_names_its_file_or_is_skipped(tmp_path, content):
    (folder_of(tmp_path, "cat/2.jpg") / "cat/2.jpg").write_bytes(content)
    for name in ("1.png", "3.png"):
        Image.new("RGB", (4, 4)).save(tmp_path / "cat" / name)

    def decoded(**options):
        return list(fl.read_image_folder(tmp_path, **options).map(lambda x: fl.image.decode(x["image"])))

    with pytest.raises(fl.DataError) as caught:
        decoded()
    assert (caught.value.path, caught.value.feature) == (str(tmp_path / "cat/2.jpg"), "image")
    assert np.shape(decoded(on_error="skip")) == (2, 4, 4, 3)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no longer exists"), (b"", "has 0"), (bytes(99), "has 99")]
)
def test_a_file_that_changes_is_reported(tmp_path, content, message):
    ds = fl.read_image_folder(folder_of(tmp_path, "cat/1.jpg", "cat/2.jpg"))
    (tmp_path / "cat/2.jpg").unlink()
    if content is not None:
        (tmp_path / "cat/2.jpg").write_bytes(content)
    with pytest.raises(fl.DataError, match=rf"(?s){message}.*2\.jpg"):
        list(ds)


def test_a_state_follows_a_moved_folder_but_not_a_changed_one(tmp_path):
    iterator = iter(fl.read_image_folder(folder_of(tmp_path / "old", "cat/1.jpg", "dog/1.jpg")))
    next(iterator)
    state = iterator.state_dict()
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    resumed = iter(fl.read_image_folder(tmp_path / "new"))
    resumed.load_state_dict(state)
    assert contents(resumed) == [("dog/1.jpg", 1)]
    (tmp_path / "new/cat/1.jpg").rename(tmp_path / "new/dog/0.jpg")
    with pytest.raises(fl.StateError):
        iter(fl.read_image_folder(tmp_path / "new")).load_state_dict(state)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no such folder"),
        (["1.jpg"], r"(?s)It has '1.jpg'.*subfolder of their own"),
        (["cat/1.heic"], r"no subfolder has a file that ends in \.jpg"),
        (["train/cat/1.jpg", "val/cat/1.jpg"], "splits rather than classes"),
        (["test/1.jpg", "train/cat/1.jpg", "val/1.jpg"], "splits rather than classes"),
    ],
)
def test_wrong_layouts(tmp_path, names, message):
    with pytest.raises(fl.DataError, match=message):
        fl.read_image_folder(folder_of(tmp_path / "data", *names))


def test_a_broken_link_is_no_silent_loss(tmp_path):
    (folder_of(tmp_path, "cat/1.jpg") / "cat/2.jpg").symlink_to("gone.jpg")
    with pytest.raises(fl.DataError, match=r"(?s)broken link.*2\.jpg"):
        fl.read_image_folder(tmp_path)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "Test"),
        ("seg_train", "seg_test"),
        ("train2017", "dev"),
        ("train/images", "val/images"),
    ],
)
def test_a_split_that_lacks_a_class_must_be_told_the_classes(tmp_path, train, val):
    names = [f"{val}/ant/1.jpg", f"{val}/cow/1.jpg"]
    folder_of(tmp_path, *names, *(f"{train}/{name}/1.jpg" for name in ("ant", "bee", "cow")))
    with pytest.raises(
        fl.DataError, match=rf"(?s)lacks 'bee', which '{train}'.*classes=\['ant', 'bee', 'cow'\]"
    ):
        fl.read_image_folder(tmp_path / val)
    ds = fl.read_image_folder(tmp_path / val, classes=fl.read_image_folder(tmp_path / train).class_names)
    assert (contents(ds), ds.class_names) == ([(names[0], 0), (names[1], 2)], ["ant", "bee", "cow"])
    (tmp_path / val / "bee").mkdir()
    assert contents(fl.read_image_folder(tmp_path / val)) == contents(ds)


@pytest.mark.parametrize(
    "others",
    [
        ["pets/ant/1.jpg", "pets/bee/1.jpg"],
        ["zoo_train/ant/1.jpg", "zoo_train/bee/1.jpg"],
        ["train/bee/1.jpg"],
        ["test/1.jpg", "train"],
    ],
)
def test_other_datasets_may_lie_beside_it(tmp_path, others):
    folder_of(tmp_path, "val/ant/1.jpg", "val/cow/1.jpg", *others)
    assert fl.read_image_folder(tmp_path / "val").class_names == ["ant", "cow"]


def test_classes_give_the_order_and_must_name_every_subfolder(tmp_path):
    folder_of(tmp_path, "ant/1.jpg", "cow/1.jpg")
    assert [label for _, label in contents(fl.read_image_folder(tmp_path, classes=("cow", "ant")))] == [1, 0]
    with pytest.raises(fl.DataError, match="images of 'cow', which classes lacks"):
        fl.read_image_folder(tmp_path, classes=["ant", "cows"])
    for wrong in ("ant", ["ant", "cow", "ant"], [0, 1], {"ant", "cow"}, frozenset(["ant", "cow"]), 2):
        with pytest.raises(fl.ArgumentError, match="list of distinct names"):
            fl.read_image_folder(tmp_path, classes=wrong)
