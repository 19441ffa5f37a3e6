import gzip
import io
import tarfile

import numpy as np

from tests.formats.case import Case, replace_in, text_of


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def write_tar(path, members, format=tarfile.GNU_FORMAT):
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5 if format == tarfile.PAX_FORMAT else 1
            archive.addfile(info, io.BytesIO(data))
    return path


def untarred(path):
    """By `tarfile`, since importing `webdataset` imports PyTorch. A slow test compares with that."""
    samples = {}
    with tarfile.open(path) as archive:
        for member in filter(tarfile.TarInfo.isreg, archive):
            key, _, suffix = member.name.partition(".")
            data = archive.extractfile(member).read()
            value = int(data) if suffix == "cls" else np.load(io.BytesIO(data)) if suffix == "npy" else data
            samples.setdefault(key, {"__key__": key.encode()})[suffix] = value
    return list(samples.values())


class WebDataset(Case):
    suffix, id, other = ".tar", "cls", "twice.cls"

    def write(self, path, numbers):
        samples = {n: {"cls": b"%d" % n, "twice.cls": b"+%d" % (2 * n), "txt": text_of(n)} for n in numbers}
        write_tar(path, [(f"a/{n}.{key}", data) for n in numbers for key, data in samples[n].items()])

    def library(self, path):
        return [sample | {self.other: int(sample[self.other])} for sample in untarred(path)]

    def damage(self, path, record):
        replace_in(path, b"+%d" % (2 * record), b"?%d" % (2 * record))
        return self.other


class CompressedWebDataset(WebDataset):
    suffix, mixes_one_file, damage, is_slow = ".tar.gz", False, None, True

    def write(self, path, numbers):
        super().write(path, numbers)
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
