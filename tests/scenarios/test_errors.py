"""errors.md is true: each mistake gets the very message shown, and each fix runs.

After changing a message on purpose, rewrite the page with `python tests/scenarios/test_errors.py`.
"""

import contextlib
import os
import re
import tempfile
import traceback
from pathlib import Path

import pytest

import feedline as fl

PAGE = Path(__file__).with_name("errors.md")
CODE = r"```python\n(?P<{}>(?:(?!```).)*)```"
ENTRY = re.compile(
    rf"^### (?P<title>[^\n]+)\n\n{CODE.format('mistake')}\n\n```text\n(?P<message>(?:(?!```).)*)```"
    rf"(?:(?!```|^#).)*{CODE.format('fix')}",
    re.DOTALL | re.MULTILINE,
)
TEXT = PAGE.read_text()
SETUP = re.search(CODE.format("setup"), TEXT, re.DOTALL)["setup"]
ENTRIES = list(ENTRY.finditer(TEXT))


def run(code):
    """Run `code` as train.py, after the page's first block, in an empty folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        script = Path(folder, "train.py")
        script.write_text(code)
        names = {"__name__": "train"}
        try:
            exec(SETUP, names)
            exec(compile(code, script, "exec"), names)
        except fl.FeedlineError as error:
            message = f"{type(error).__name__}: {error}\n".replace(os.getcwd(), "/data")
            return message, Path(traceback.extract_tb(error.__traceback__)[-1].filename).name
    return None


def test_every_entry_of_the_page_is_checked():
    assert len(ENTRIES) == TEXT.count("\n### ") == TEXT.count("```python") // 2 >= 35


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["title"])
def test_the_mistake_gets_its_message_and_the_fix_runs(entry):
    assert run(entry["mistake"]) == (entry["message"], "train.py")
    assert "train.py:" in entry["message"] or "  in /data/" in entry["message"]
    assert run(entry["fix"]) is None


if __name__ == "__main__":
    text = TEXT
    for entry in reversed(ENTRIES):
        message, _ = run(entry["mistake"]) or ("(no error)\n", None)
        text = text[: entry.start("message")] + message + text[entry.end("message") :]
    PAGE.write_text(text)
