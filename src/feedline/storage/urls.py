"""Taking URLs apart, so that their passwords and signatures go to the server and nowhere else."""

import base64
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

_LINK = re.compile(r"::(?=[\w+.-]+(?:://|::))")  # fsspec chains stores, as in zip://a::s3://b/c.zip.
_PARTS = re.compile(r"(.*?://)?([^/?]*@|[^/:\[]*:(?!\d+(?:[/?]|$))[^@]*@)?(.*)", re.DOTALL)
# A message shows only the parameters that are known to name the file.
_NAMING = re.compile(r"(id|file|filename|name|path|part|shard|versionId|generation)=", re.IGNORECASE)
# A cache's name ignores only those that are known to sign it, as S3, GCS, Azure and the CDNs spell them.
_SIGNING = re.compile(
    r"(x-(amz|goog|oss)-[^=]*|[^=]*(signature|token|secret|password|credential|accesskeyid|accessid)[^=]*"
    r"|expires?|expiry|exp|policy|key-pair-id|keyname|api[_-]?key|auth(orization|_key)?|hmac|hdnts|nonce"
    r"|sig|s[eprtv]|s[is]|sip|spr|srt|sk[estv]|sk[ot]id)=",
    re.IGNORECASE,
)
_PUBLIC_OPTION = re.compile(r"endpoint|region|profile|project|host|user|protocol|accept", re.IGNORECASE)


class _Url(NamedTuple):
    scheme: str  # Each part has its own punctuation.
    login: str
    place: str
    query: str

    @classmethod
    def of(cls, url: str) -> "_Url":
        if "://" not in url:
            return cls("", "", url, "")
        scheme, login, rest = _PARTS.fullmatch(url).groups("")  # type: ignore[union-attr]
        query = re.search(r"[?#]" if is_http(url) else r"\?[\w.-]+=", rest)  # Elsewhere, ? is a wildcard.
        cut = query.start() if query else len(rest)
        return cls(scheme, login, rest[:cut], rest[cut:])

    def keeping(self, is_kept: Callable[[str], Any], in_place_of_others: str = "") -> str:
        """It without its password, and with only some parameters. On the web, the user may be a token."""
        user = "" if is_http(self.scheme) else re.sub(r":.*", "@", self.login, flags=re.DOTALL)
        parameters = self.query[1:].split("&") if self.query else []
        kept = [each for each in parameters if is_kept(each)]
        query = "&".join(filter(None, [*kept, in_place_of_others * (len(kept) < len(parameters))]))
        return f"{self.scheme}{user}{self.place}{query and '?'}{query}"


def is_url(path: str) -> bool:
    return not path.startswith("/") and bool(re.match(r"[a-zA-Z][\w+.-]+(://|::.*://)", path))


def is_http(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def bare(path: str) -> str:
    """Without its password and its query."""
    return "::".join(link.keeping(lambda _: False) for link in _links(path))


def shown(path: str) -> str:
    """As messages may have it."""
    return "::".join(link.keeping(_NAMING.match, "...") for link in _links(path))


def unsigned(path: str) -> str:
    """The same for all the URLs that differ only in who asks, and until when they may."""
    return "::".join(link.keeping(lambda each: not _SIGNING.match(each)) for link in _links(path))


def signed_like(name: str, url: str) -> str:
    """`name`, with the login and the query of `url`."""
    pairs = zip(_links(name), _links(url), strict=False)
    return "::".join(own.scheme + other.login + own.place + other.query for own, other in pairs)


def root(path: str) -> tuple[str, ...]:
    """The same for URLs that one connection, with one set of credentials, can reach."""
    first, *others = _links(path)
    host = first.place.partition("/")[0] if first.scheme else first.place * bool(others)
    return first.scheme, first.login, host, first.query, *map("".join, others)


def beside(path: str, name: str) -> str:
    """The path of `name` in the folder of `path`. A suffix alone replaces that of `path`."""
    links = _links(path)
    at = next((number for number, link in enumerate(links) if link.scheme), 0)
    own = links[at].place
    stem = os.path.splitext(own)[0] if re.fullmatch(r"\.\w+", name) else own[: own.rfind("/") + 1]
    links[at] = links[at]._replace(place=stem + name)
    return "::".join(map("".join, links))


def split_login(url: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The same URL and options for fsspec, but with any password in the options."""
    first, *others = _links(url)
    user, _, password = first.login[:-1].partition(":")
    if others or not (password or (user and is_http(url))):
        return url, dict(options)
    url = bare(url) + first.query
    if not is_http(url):
        return url, {**options, "password": password}
    basic = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    headers = {**dict(options.get("headers") or {}), "Authorization": f"Basic {basic}"}
    return url, {**options, "headers": headers}


def scrubbed(text: str, url: str, options: Mapping[str, Any]) -> str:
    """What a library or a server said of `url`, less the secrets that it may have repeated."""
    text = re.sub(r"[a-zA-Z][\w+.-]*://[^\s'\"<>]+", lambda found: shown(found[0]), text)
    text = re.sub(r"\?[\w.-]+=[^\s'\"<>]*", "?...", text)
    secrets = set(_secret_options(options))
    for link in _links(url):
        secrets.update(link.login[:-1].split(":", 1)[not is_http(link.scheme) :])
        secrets.update(
            each.split("=", 1)[-1] for each in link.query[1:].split("&") if not _NAMING.match(each)
        )
    for secret in sorted(secrets | set(map(unquote, secrets)), key=len, reverse=True):
        text = text.replace(secret, "...") if len(secret) > 4 else text
    return text


def _secret_options(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, value.rpartition(" ")[2])  # As in "Bearer TOKEN".
    elif isinstance(value, Mapping):
        yield from _secret_options(
            [each for key, each in value.items() if not _PUBLIC_OPTION.match(str(key))]
        )
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _secret_options(each)


def _links(path: str) -> list[_Url]:
    if not is_url(path):
        return [_Url("", "", path, "")]
    return list(map(_Url.of, [path] if is_http(path) else _LINK.split(path)))
