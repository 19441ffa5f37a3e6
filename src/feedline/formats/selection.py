"""`features=`, for every format: which of its columns make an element, and with what specs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from feedline.core import tree
from feedline.core.column import Column
from feedline.core.dim import Dim
from feedline.core.errors import ArgumentError, DataError
from feedline.core.spec import Scope, Spec
from feedline.core.text import did_you_mean, listing
from feedline.formats.feature import Feature, attributed, default_column


@dataclass(frozen=True, eq=False)
class Leaf:
    """One leaf of an element, and the format's column that it is made from."""

    key: str  # The column's name, as the format knows it.
    spec: Spec
    found: Spec | None  # The column's own spec, or None if the format has no such column.
    default: Column | None = None  # One row, for those that have no value.
    is_declared: bool = False
    refusal: DataError | None = None  # Why it cannot be read, for whoever uses it.

    def check_usable(self) -> None:
        if why := self.refusal:
            raise DataError(why.problem, why.advice, path=why.path, feature=self.key)


class Selection:
    """What was passed as `features`.

    Attributes:
        features: By the name of its column, each one's declaration, or None where it is only selected.
            It is None itself if all columns are wanted.
    """

    def __init__(self, features: Any = None) -> None:
        self._asked = None if features is None else _asked(features)
        self.features = None if features is None else dict(tree.leaves(self._asked))

    def applied(self, found: tree.Tree) -> tree.Tree:
        """The element's tree of `Leaf`s, given the format's own tree of specs."""
        scope: Scope = {}
        dims: dict[Dim, Dim] = {}

        def own(key: str, spec: Any) -> Leaf:
            if isinstance(spec, DataError):
                return Leaf(key, Spec("bytes[]"), None, refusal=spec)
            spec = Spec(spec, scope=scope)
            spec = attributed(spec, key, dims) if isinstance(found, dict) else spec
            return Leaf(key, spec, spec)

        whole = tree.like(found, map(own, tree.names(found), tree.leaves(found)))
        if self._asked is None:
            return whole
        parts, scope = _parts(whole), {}

        def chosen(pair: list[Any]) -> tree.Tree:
            key, feature = pair
            if key not in parts and (feature is None or feature.default is None):
                advice = f"They have {listing(tree.names(whole), 40)}."
                advice += f"\nIf only some records have {key!r}, declare it as fl.Feature(spec, default=...)."
                raise ArgumentError(f"the files have no feature {key!r}.{did_you_mean(key, parts)}", advice)
            if feature is not None:
                spec = attributed(Spec(feature.spec, scope=scope), key, dims)
                return _declared(key, spec, feature.default, parts.get(key))
            if isinstance(parts[key], Leaf):
                parts[key].check_usable()
            return parts[key]

        return tree.map_leaves(chosen, self._asked)


def _asked(features: Any) -> dict[str, Any]:
    """The element's tree, with `[key, Feature or None]` as its leaves."""
    if isinstance(features, list | tuple) and all(isinstance(name, str) for name in features):
        features = dict.fromkeys(features)
    if not isinstance(features, Mapping):
        names = [features] if isinstance(features, str) else ["text", "label"]
        advice = f"Write features={names}, or features={{{names[-1]!r}: 'int64[]'}}."
        raise ArgumentError(f"features must be a list of names or a dict of specs, not {features!r}.", advice)

    def level(given: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
        if not given:
            raise ArgumentError("no feature is named.", "Name at least one, or leave features out for all.")
        if odd := [name for name in given if not isinstance(name, str)]:
            raise ArgumentError(f"a feature's name must be a string, not {odd[0]!r}.")
        return {name: entry(prefix + name, value) for name, value in given.items()}

    def entry(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return level(value, f"{key}/")
        try:
            feature = value if value is None or isinstance(value, Feature) else Feature(value)
        except ArgumentError as error:
            error.problem = f"cannot declare feature {key!r}: {error.problem}"
            raise
        return [feature.key if feature and feature.key is not None else key, feature]

    return level(features, "")


def _parts(whole: tree.Tree) -> dict[str, Any]:
    """Each leaf and each dict within `whole`, by its path."""
    if not isinstance(whole, dict):
        return {leaf.key: leaf for leaf in tree.leaves(whole)}
    inner = {
        f"{name}/{path}": part
        for name, value in whole.items()
        if isinstance(value, dict)
        for path, part in _parts(value).items()
    }
    return inner | whole


def _declared(key: str, spec: Spec, default: Any, own: Any) -> Leaf:
    if isinstance(own, dict):
        advice = f"Declare its fields, such as {tree.leaves(own)[0].key!r}." if tree.leaves(own) else ""
        raise ArgumentError(f"cannot declare feature {key!r} as {spec}: it is a dict.", advice)
    if own is not None:
        own.check_usable()
        if not _could_fit(own.spec, spec):
            advice = "Declare that, and convert it in a map."
            raise ArgumentError(f"cannot declare feature {key!r} as {spec}: it is {own.spec}.", advice)
    return Leaf(key, spec, own and own.spec, default_column(default, spec), True)


def _could_fit(found: Spec, spec: Spec) -> bool:
    if found.is_bytes != spec.is_bytes:
        return False
    if found.is_static and spec.is_static:
        is_flat = min(found.rank, spec.rank) <= 1
        return math.prod(found.shape) == math.prod(spec.shape) and (is_flat or found.shape == spec.shape)
    return True
