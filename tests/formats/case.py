"""What the conformance suite has to know of a format. One joins it with a subclass, in `cases/`."""

import importlib
from pathlib import Path

import feedline as fl


def text_of(number):
    return b"row %d" % number + b"." * (number % 40)


class Case:
    """Files of numbered records. Where a record can have leaves, it has its number and `text_of` that.

    Attributes:
        suffix: Of the files' names.
        id: The leaf with the record's number, or None if an element is a single leaf.
        other: Another leaf, in which `damage` lies.
        shows_cuts: Whether a file that has lost its last bytes can be told from a whole one.
        mixes_one_file: Whether a local file can be read from the middle.
        is_columnar: Whether the bytes of an unused column are not even fetched.
        is_slow: Whether it is left to the slow tests, as another case covers most of its code.
    """

    suffix = ""
    id, other = "id", "text"
    shows_cuts = mixes_one_file = True
    is_columnar = is_slow = False

    def write(self, path, numbers):
        """Write those records, in blocks of at most 50 if the format has blocks, and any file beside it."""
        raise NotImplementedError

    def library(self, path):
        """The file's elements as the format's own library reads them: dicts, lists, numbers and bytes."""
        raise NotImplementedError

    def read(self, files, *features, **options):
        return fl.read(files, *features, **options)

    def number(self, element):
        return int(element[self.id])

    # Optional. `damage(path, record)` spoils that record, or its block, and no other. It returns the feature
    # that the error names, if it names one. Then the pipelines that do not use this feature must not notice.
    damage = None


def cases():
    """One of each subclass that the files in `cases/` define."""
    names = sorted(path.stem for path in (Path(__file__).parent / "cases").glob("*.py"))
    modules = [importlib.import_module(f"tests.formats.cases.{name}") for name in names]
    kinds = [(module, each) for module in modules for each in vars(module).values() if isinstance(each, type)]
    return [kind() for module, kind in kinds if issubclass(kind, Case) and kind.__module__ == module.__name__]


def replace_in(path, old, new):
    data = path.read_bytes()
    assert old in data and len(old) == len(new)
    path.write_bytes(data.replace(old, new, 1))
