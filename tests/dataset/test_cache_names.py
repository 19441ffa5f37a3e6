"""What names a disk cache: a change must give another name, and another run of one script the same."""

import functools
import importlib
import io
import os
import subprocess
import sys
import textwrap

import pytest

import feedline as fl
from feedline.core.functions.digest import digest


def scale(x, by):
    return x * by


class Scaled:
    def __init__(self, fn, by):
        functools.update_wrapper(self, fn)
        self.by = by

    def __call__(self, x):
        return self.__wrapped__(x, self.by)


def disguised(by):
    names = {"__name__": "user"}
    exec(f"def fn(x): return x * {by}", names)
    return functools.wraps(textwrap.dedent)(names["fn"])


def in_a_cycle(by):
    member = Scaled(scale, by)
    member.group = {member}
    return member


@pytest.mark.parametrize(
    "make",
    [
        lambda by: functools.update_wrapper(functools.partial(scale, by=by), scale),
        lambda by: Scaled(scale, by),
        lambda by: io.BytesIO(bytes([by])),
        disguised,
        in_a_cycle,
    ],
)
def test_a_value_is_seen_through_whatever_holds_it(make):
    assert digest(make(2)) == digest(make(2)) != digest(make(3))


@pytest.mark.parametrize(
    ("source", "installed"),
    [
        ("def fn(x):\n from outer import apply\n return apply(x)", False),
        ("def make():\n import outer\n return lambda x: outer.apply(x)\nfn = make()", False),
        ("from inner import step as fn", True),
    ],
)
def test_a_change_in_another_module_is_seen(tmp_path, monkeypatch, source, installed):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    if installed:
        (tmp_path / "inner-1.dist-info").mkdir()
        (tmp_path / "inner-1.dist-info" / "RECORD").write_text("inner.py,,\n")
    (tmp_path / "outer.py").write_text("import inner\ndef apply(x): return inner.step(x)")

    def named(step):
        (tmp_path / "inner.py").write_text(f"def step(x): return x + {step}")
        importlib.invalidate_caches()
        names = {"__name__": "user"}
        try:
            exec(source, names)
            return digest(names["fn"])
        finally:
            sys.modules.pop("outer", None)
            sys.modules.pop("inner", None)

    assert named(1) == named(1) != named(2)


@pytest.mark.parametrize(
    ("folder", "recorded"),
    [
        (".local/lib/python3.11/site-packages", "nothing"),
        ("usr/lib/python3/dist-packages", "nothing"),
        ("target", "library/__init__.py"),
        ("project", "other/__init__.py"),
    ],
)
def test_a_library_counts_by_its_version_wherever_it_is_installed(tmp_path, monkeypatch, folder, recorded):
    site = tmp_path / folder
    (site / "library").mkdir(parents=True)
    (site / "library" / "__init__.py").write_text("STATE = (x for x in ())\ndef fn(): return STATE")
    (site / "some-1.dist-info").mkdir()
    (site / "some-1.dist-info" / "RECORD").write_text(f"{recorded},,\n")
    monkeypatch.syspath_prepend(site)
    library = importlib.import_module("library")
    monkeypatch.setitem(sys.modules, "library", sys.modules.pop("library"))
    if folder == "project":  # The user's own code is looked into, also when it lies beside packages.
        with pytest.raises(fl.ArgumentError, match="cannot tell when a generator"):
            digest(lambda: library.fn())
        return
    before, library.__version__ = digest(lambda: library.fn()), "2"
    assert digest(lambda: library.fn()) != before


@pytest.mark.parametrize(
    "source",
    [
        "import os\nfn = lambda: os.environ['TEST_SCALE']",
        "from os import environ\nNAME = 'TEST_SCALE'\nfn = lambda: environ.get(NAME)",
        "import os\nfn = lambda kind='TEST': os.getenv(f'{kind}_SCALE')",
        "import os, functools\nfn = functools.cache(lambda: os.path.expandvars('$TEST_SCALE/x'))",
    ],
)
def test_the_environment_variables_that_it_names_count_and_no_others(monkeypatch, source):
    exec(source, names := {"__name__": "user"})
    monkeypatch.delenv("TEST_SCALE", raising=False)
    found = {digest(names["fn"])}
    for scale, rank in ("10", "11", "20"):
        monkeypatch.setenv("TEST_SCALE", scale)
        monkeypatch.setenv("LOCAL_RANK", rank)
        found.add(digest(names["fn"]))
    assert len(found) == 3


SCRIPT = """
    import dataclasses, enum, functools, io, re, types
    import numpy as np, PIL.Image, tokenizers
    import feedline as fl

    class Mode(enum.Enum):
        LOWER = 1

    @dataclasses.dataclass
    class Encode:
        mode: Mode = Mode.LOWER
        stop: set = dataclasses.field(default_factory=lambda: {"x", "y", "z"})
        limits = types.MappingProxyType({"length": 3})

        @functools.cached_property
        def pattern(self):
            return re.compile("a+")

        def __call__(self, ex, extra):
            return tokenizer.encode(self.pattern.sub("a", ex["word"].decode())).ids + [extra]

    def prepare(ex):
        image = fl.image.resize_shorter(fl.image.decode(ex["image"]), 4)
        label = fl.lookup(ex["word"], ["a", "b"]) + fl.hash_bucket(ex["word"], 9)
        return fl.cond(label > 0, lambda: fl.image.flip(image), lambda: image), label

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "?": 2}, "?"))
    tokenizer.add_special_tokens(["<s>", "</s>"])
    PIL.Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    source = fl.from_arrays({"image": [png.getvalue()] * 2, "word": ["a", "b"]})
    for ds in (
        source.map(prepare).padded_batch(2),
        source.map_python(functools.partial(Encode(), extra=1), "int64[?]"),
    ):
        print(ds.cache("cache").stage.survey().digest)
"""


@pytest.mark.slow
def test_two_runs_of_one_script_agree(tmp_path):
    pytest.importorskip("tokenizers")
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    first, second = (
        subprocess.check_output(
            [sys.executable, "script.py"], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert len(set(first)) == 2
    assert first == second


@pytest.mark.slow
def test_a_tensor_counts_by_its_values_and_not_its_address():
    torch = pytest.importorskip("torch")
    tensors = [torch.nn.Parameter(torch.full((2,), value)) for value in (1.0, 1.0, 2.0)]
    assert digest(tensors[0]) == digest(tensors[1]) != digest(tensors[2])
