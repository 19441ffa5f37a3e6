"""The antialiased `photos`, from tar archives. `webdataset-tfrecord` compares with TFRecord files of them."""

import io
import tarfile

import numpy as np

from benchmarks.workload import CORES, Data, Workload, shards
from benchmarks.workloads import photos
from benchmarks.workloads.photos import BATCH, WINDOW

SAMPLES = 1024


def write(folder):
    import feedline as fl

    real, count = photos.real_photos(), max(8, CORES)
    for shard in range(count):
        with tarfile.open(folder / f"train-{shard:05}.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
            for n in range(shard, SAMPLES, count):
                for suffix, data in {"cls": b"%04d" % (n % len(real)), "jpg": real[n % len(real)]}.items():
                    member = tarfile.TarInfo(f"{n:06}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    fl.write_tfrecords(folder / "train.tfrecord", fl.read_webdataset(folder, ["jpg", "cls"]), shards=count)


def archives(folder):
    return sorted(map(str, folder.glob("*.tar")))


def feedline(folder):
    import feedline as fl

    return photos.augmented(fl.read_webdataset(archives(folder)), "jpg", "cls", antialias=True)


def feedline_tfrecord(folder):
    import feedline as fl

    return photos.augmented(fl.read_tfrecords(shards(folder)), "jpg", "cls", antialias=True)


def dali(folder):
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, num_threads=CORES, device_id=None, seed=0) as pipeline:
        photo, digits = fn.readers.webdataset(
            paths=archives(folder),
            ext=["jpg", "cls"],
            random_shuffle=True,
            initial_fill=WINDOW,
            tensor_init_bytes=4096,
        )
        pipeline.set_outputs(photos.dali_image(photo, antialias=True), digits)
    while True:
        images, digits = (np.asarray(out.as_tensor()) for out in pipeline.run())
        yield {"image": images, "label": (digits - ord("0")) @ np.array([1000, 100, 10, 1])}


def dataloader(folder):
    import webdataset
    from torch.utils.data import DataLoader

    def collate(samples):
        labels = np.array([int(sample["cls"]) for sample in samples])
        return {"image": photos.torch_images([sample["jpg"] for sample in samples], True), "label": labels}

    samples = webdataset.WebDataset(archives(folder), resampled=True, shardshuffle=False).shuffle(
        WINDOW // CORES
    )
    return photos.normalised(DataLoader(samples, BATCH, num_workers=CORES, collate_fn=collate))


DATA = Data("webdataset", write)
WORKLOADS = {
    "webdataset": Workload(DATA, {"feedline": feedline, "DALI": dali, "webdataset": dataloader}),
    "webdataset-tfrecord": Workload(DATA, {"feedline": feedline, "feedline TFRecord": feedline_tfrecord}),
}
