"""FILES and the options that say how to read them, and the `read_` call that they come to."""

import ast
import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import feedline as fl
from feedline.cli import terminal
from feedline.cli.calls import OF_RECORDS, Call, TfdsCall
from feedline.cli.terminal import WrongCall
from feedline.core.errors import ArgumentError, DataError
from feedline.core.text import listing
from feedline.dataset.sources.reading import call_by_name, call_for
from feedline.formats.images.folder import SUFFIXES
from feedline.formats.tfds.info import Folder, splits_of
from feedline.formats.tfrecord.format import Payloads
from feedline.storage import splits
from feedline.storage.companions import is_companion
from feedline.storage.paths import check_complete
from feedline.storage.urls import bare

_FORMATS = sorted(name.removeprefix("read_") for name in dir(fl) if name.startswith("read_"))
_FLAGS = ("text", "encoding", "delimiter", "decimal", "header", "classes")  # Arguments that are options too.


@dataclass(frozen=True)
class Request:
    names: list[str]
    format: str | None
    drop: list[str]
    arguments: dict[str, Any]

    def call(self) -> Call:
        call = self._chosen()
        if self.drop and "features" not in call.parameters:
            raise WrongCall("--drop does not apply to this kind of source.")
        if odd := [name for name in call.arguments if name not in call.parameters]:
            raise WrongCall(
                f"{_option(odd[0])} does not apply to fl.{call.function.__name__}, which reads these files.",
                f"It takes {listing(call.parameters)}. For another reader, pass --format NAME.",
            )
        return call

    def hub_splits(self) -> list[splits.Split]:
        """Those that are asked for, if a whole dataset of the Hub is named."""
        if len(self.names) > 1 or not re.fullmatch(r"hf://datasets/[^/*]+/[^/*]+/?", self.names[0]):
            return []
        found, asked = splits.splits(self.names[0], self._storage), self.arguments.get
        chosen = [s for s in found if str(asked("split", s.name)) == s.name]
        if not (chosen := [s for s in chosen if str(asked("config", s.config)) == s.config]):
            raise WrongCall("there is no such split.", _one_of(found))
        return chosen

    def call_of(self, split: splits.Split) -> Call:
        names = [split.files] if isinstance(split.files, str) else split.files
        arguments = {name: value for name, value in self.arguments.items() if name not in ("split", "config")}
        return Call(self._named() or call_for(names, self._storage), names, arguments)

    @property
    def _storage(self) -> dict[str, Any]:
        return self.arguments.get("storage_options") or {}

    def _named(self) -> Callable[..., fl.Dataset] | None:
        if self.format not in (None, *_FORMATS):
            raise WrongCall(f"no format is called {self.format!r}.", f"There are {listing(_FORMATS, 40)}.")
        return getattr(fl, f"read_{self.format}", None)

    def _chosen(self) -> Call:
        if found := self.hub_splits():
            if len(found) > 1:
                raise WrongCall("this dataset has several splits.", _one_of(found))
            return self.call_of(found[0])
        function, alone = self._named(), self.names[0] if len(self.names) == 1 else ""
        if function in (None, fl.read_tfds) and (tfds := self._tfds(alone)):
            return tfds
        if not function and _holds_images(alone):
            function = fl.read_image_folder
        function = function or call_for(self.names, self._storage, fl.read_tfrecords)
        return Call(function, _data_among(self.names, function), self.arguments)

    def _tfds(self, name: str) -> TfdsCall | None:
        if not os.path.isdir(name) and not re.fullmatch(r"\w+://[^?*]*/[^/?*.]*(\.\d+)*/?", name):
            return None
        try:
            found = splits_of(Folder(name, self._storage))
        except DataError as error:  # Other libraries write a file of that name too.
            if self.format or not error.is_damage:
                raise
            return None
        call = TfdsCall(fl.read_tfds, self.names, self.arguments, found)
        if found and not call.records and not self.format:
            with contextlib.suppress(DataError):  # The metadata may be that of other records than are there.
                return None if call_for(name, self._storage) in OF_RECORDS else call
        return call if found else None


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """`command`, with FILES and the options of `_request` in place of its first argument."""
    shared = inspect.signature(_request).parameters
    files, *options = shared.values()
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**given: Any) -> None:
        request = _request(**{name: given.pop(name) for name in shared})
        try:
            command(request, **given)
        except fl.FeedlineError as error:
            raise _for_a_command(error, request.names) from None

    run.__signature__ = inspect.Signature([files, *own, *options])  # type: ignore[attr-defined]
    return run


def readable(call: Call) -> Call:
    """The call without the columns that cannot be read, each of which gets a note."""
    rest = call.readable()
    for error in call.refusals():
        terminal.note(refusal_of(error))
    return rest


def refusal_of(error: DataError) -> str:
    return f"{error.feature!r} is left out: {error.problem}\n{advice_of(error)}".strip()


def advice_of(error: fl.FeedlineError) -> str:
    """Its advice, which is for a program, with the options that do the same."""
    named = dict.fromkeys(re.findall(r"(?<!--with )(?<!--)\b([a-z_]+)=", error.advice))
    options = [_option(name) for name in named if name not in ("on_error", "default", "format")]
    options += ["--drop NAME"] if isinstance(error, DataError) and error.choices else []
    hint = f"On the command line: {', '.join(options)}" if options else ""
    return "\n".join(filter(None, [error.advice.strip(), hint]))


def _option_of(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def _request(
    files: Annotated[
        list[str], typer.Argument(metavar="FILES...", help="Paths, folders, globs, name@16 or URLs.")
    ],
    format: Annotated[str | None, _option_of("NAME", "Call fl.read_NAME, whatever the suffix.")] = None,
    drop: Annotated[list[str] | None, _option_of("NAME", "Leave this column or array out.")] = None,
    text: Annotated[list[str] | None, _option_of("NAME", "Read this column as text.")] = None,
    encoding: Annotated[str | None, _option_of("NAME", "Of text files. By default, UTF-8.")] = None,
    delimiter: Annotated[str | None, _option_of("CHAR", "CSV: by default , ; | or tab, as found.")] = None,
    decimal: Annotated[str | None, _option_of("CHAR", "CSV: the decimal mark, . or ,")] = None,
    header: Annotated[int | None, _option_of("LINE", "CSV: the line of names; 0 for none.")] = None,
    classes: Annotated[str | None, _option_of("A,B", "Image folder: the classes, in order.")] = None,
    others: Annotated[
        list[str] | None, _option_of("NAME=VALUE", "Any other argument of the read_ call.", "--with")
    ] = None,
) -> Request:
    delimiter, names = delimiter and delimiter.replace("\\t", "\t"), classes and classes.split(",")
    flags = zip(_FLAGS, (text or None, encoding, delimiter, decimal, header, names), strict=True)
    arguments = {name: value for name, value in flags if value is not None} | dict(map(_parsed, others or ()))
    if not isinstance(arguments.get("storage_options", {}), dict):
        raise WrongCall("storage_options must be a Python dict, such as {'anon': True}.")
    return Request(files, format, drop or [], arguments)


def _parsed(argument: str) -> tuple[str, Any]:
    """The value is a Python literal, or else text."""
    name, equals, value = argument.partition("=")
    if not (equals and name.isidentifier()):
        raise WrongCall("--with takes NAME=VALUE, such as skip_first=1.")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, TypeError, ValueError):
        return name, value


def _option(name: str) -> str:
    return f"--{name}" if name in _FLAGS else f"--with {name}=..."


def _one_of(found: list[splits.Split]) -> str:
    names, configs = (dict.fromkeys(each) for each in zip(*((s.name, s.config) for s in found), strict=True))
    more = f" and --with config=NAME, of {listing(configs)}," * (len(configs) > 1)
    return f"Pass --with split=NAME, of {listing(names)},{more} or name the files."


def _for_a_command(error: fl.FeedlineError, names: list[str]) -> fl.FeedlineError:
    error.origin, error.advice = None, advice_of(error)
    if isinstance(error, DataError) and error.offset == 0 and not call_by_name(_base(error.path or "")):
        error.advice += "\nIts suffix names no format. To name one, pass --format NAME."
    absent = [os.path.abspath(name) for name in names if not os.path.exists(name)]
    is_wrong = isinstance(error, ArgumentError) or (isinstance(error, DataError) and error.path in absent)
    return WrongCall(str(error)) if is_wrong else error


def _base(name: str) -> str:
    return os.path.basename(bare(name))


def _holds_images(name: str) -> bool:
    """Whether it is a folder with images in its subfolders, and with no data files of its own."""
    if not os.path.isdir(name):
        return False
    loose = [path.name for path in Path(name).iterdir() if path.is_file()]
    if any(call_by_name(each) and not is_companion(each, "*") for each in loose):
        return False
    return any(path.suffix.lower() in SUFFIXES for path in Path(name).glob("[!.]*/**/*"))


def _data_among(names: list[str], function: Callable[..., fl.Dataset]) -> list[str]:
    """A shell expands a glob before feedline sees it, so this does for its matches what a glob would."""

    def is_data(name: str) -> bool:
        return Payloads().is_data(name) or call_by_name(name) is function

    others = {n for n in names if os.path.isfile(n) and is_companion(os.path.basename(n), "*", is_data)}
    if others and (kept := [name for name in names if name not in others]):
        terminal.note(f"left out as no data files: {listing(sorted(map(os.path.basename, others)), 6)}.")
        names = kept
    try:
        check_complete(list(map(bare, names)) if len(names) > 1 else [], "*")
    except DataError as error:
        terminal.note(f"among these files, {error.problem}")
    return names
