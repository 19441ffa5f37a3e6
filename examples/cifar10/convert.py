"""Turn the published CIFAR-10 archive into TFRecord files.

    python convert.py cifar-10-binary.tar.gz data

The archive is the "binary version" at https://www.cs.toronto.edu/~kriz/cifar.html. CIFAR-10 was collected and
labelled by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton.
"""

import argparse
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

import feedline as fl

RECORD_BYTES = 1 + 3 * 32 * 32  # The label, then the pixels, channel by channel.
TRAINING = [f"data_batch_{number}.bin" for number in range(1, 6)]
SPLITS = {
    "train": TRAINING[:4],
    "validation": TRAINING[4:],
    "test": ["test_batch.bin"],
    "train_all": TRAINING,
}


def read_archive(archive):
    """Each of the six batches, by name, as `uint8[images, 3073]`. Nothing is unpacked to disk."""
    wanted, found = {*TRAINING, *SPLITS["test"]}, {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (name := PurePosixPath(member.name).name) in wanted:
                    found[name] = np.frombuffer(tar.extractfile(member).read(), np.uint8)
            while tar.fileobj.read(1 << 20):  # gzip's checksum is at the very end.
                pass
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise SystemExit(f"cannot read {archive}: {error}") from None
    if missing := sorted(wanted - found.keys()):
        raise SystemExit(
            f"{archive} lacks {', '.join(missing)}. Download the binary version, not the Python one."
        )
    for name, data in found.items():
        if not data.size or data.size % RECORD_BYTES or data[::RECORD_BYTES].max() > 9:
            raise SystemExit(f"{name} in {archive} does not hold CIFAR-10 records.")
    return {name: data.reshape(-1, RECORD_BYTES) for name, data in found.items()}


def convert(archive, folder):
    batches = read_archive(archive)
    folder.mkdir(parents=True, exist_ok=True)
    for split, names in SPLITS.items():
        records = np.concatenate([batches[name] for name in names])
        examples = ({"image": record[1:].tobytes(), "label": int(record[0])} for record in records)
        fl.write_tfrecords(folder / f"{split}.tfrecords", examples)
        print(f"{split}: {len(records):,} images")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path)
    convert(**vars(parser.parse_args()))
