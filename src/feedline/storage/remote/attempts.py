"""Trying a request again, for as long as that may help."""

import contextlib
import email.utils
import http.client
import random
import re
import ssl
import threading
import time
from collections.abc import Mapping
from typing import Any

from feedline.core.errors import DataError, UnavailableError
from feedline.core.text import counted
from feedline.storage import faults, urls
from feedline.storage.threads import NEVER, Stopped

PAUSES = (0.0, 0.1, 0.5, 2.0, 5.0)  # Seconds before each new attempt. Progress starts them afresh.
_MOST_WAITS, _LONGEST_WAIT = 20, 600  # That a server may ask for, in a row; and in seconds.
_CHECK = "Check the address, and the credentials or endpoint in storage_options=..."

_quiet_until: dict[tuple[str, str], float] = {}  # By server. One that asks for a pause means all requests.


class Refused(Exception):
    """An HTTP response that is an error. It keeps nothing of the request."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(f"{status} {http.client.responses.get(status, '')}".strip())
        self.status, self.headers = status, headers


class Attempts:
    """Repeat `with attempts:` until its block succeeds, with `wait()` before each turn.

    A library's error may hold the URL and the headers, so ours is raised later, and has it for no cause.
    A file that is not there is a `ChangedError`.
    """

    def __init__(self, url: str, options: Mapping[str, Any], cancel: threading.Event = NEVER) -> None:
        self._url, self._options, self._cancel = url, options, cancel
        self._error: Exception | None = None
        self.progressed()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        is_ours = isinstance(error, DataError | Stopped)
        self._error = error if isinstance(error, Exception) and not is_ours else None
        return self._error is not None

    def progressed(self) -> None:
        self._failures = self._waits = 0

    def wait(self, byte: int | None = None) -> None:
        """Until the next attempt is due, or raise if there is to be none. `byte` is where a download is."""
        error, self._error = self._error, None
        pause = self._pause(error, byte) if error else 0.0
        if _quiet_until:
            pause = max(pause, _quiet_until.get(self._server(), 0.0) - time.monotonic())
        spread = random.SystemRandom().uniform(1, 1.1)  # Ranks should not return as one.
        if self._cancel.wait(pause * spread):
            raise Stopped

    def _pause(self, error: Exception, byte: int | None) -> float:
        status, headers = _response(error)
        path, why = urls.shown(self._url), urls.scrubbed(faults.reason(error), self._url, self._options)
        if status in (404, 410) or isinstance(error, FileNotFoundError | NotADirectoryError):
            raise faults.changed(path, "it no longer exists")
        asked = _retry_after(headers)
        if asked is None and (status in (401, 403) or isinstance(error, PermissionError)):
            advice = "If the URL is signed, it may have expired. " * ("?" in path) + _CHECK
            raise faults.Forbidden(f"cannot reach the file: {why}.", advice, path=path)
        if asked is None and not _may_pass(error, status):
            raise UnavailableError(f"cannot reach the file: {why}.", _CHECK, path=path)
        if asked and asked > _LONGEST_WAIT:
            problem = f"cannot reach the file: {why}, and the server asks to wait {asked:,.0f} seconds."
            raise UnavailableError(problem, "Try again then.", path=path)
        if asked and self._waits < _MOST_WAITS:
            self._waits += 1
            _quiet_until[self._server()] = time.monotonic() + asked
            return asked
        if self._failures < len(PAUSES) and not asked:
            self._failures += 1
            return PAUSES[self._failures - 1]
        times = counted(self._failures + self._waits + 1, "time")
        if byte is None:
            raise UnavailableError(f"cannot reach the file, asked {times}: {why}.", _CHECK, path=path)
        advice = "Check the connection. With local_copy=True, each file is fetched only once."
        raise UnavailableError(f"the download failed {times} at byte {byte:,}: {why}.", advice, path=path)

    def _server(self) -> tuple[str, str]:
        scheme, _, host, *_ = urls.root(self._url)
        return scheme, host


def _response(error: Exception) -> tuple[int | None, Mapping[str, str]]:
    """The HTTP status and headers behind an error, where each library keeps them."""
    for each in (error, error.__cause__):
        response = getattr(each, "response", None)
        if isinstance(response, dict) and (meta := response.get("ResponseMetadata")):  # botocore.
            return meta.get("HTTPStatusCode"), meta.get("HTTPHeaders", {})
        # aiohttp has a `code` of 400 for a body that breaks off.
        coded = each if type(each).__name__.lower() == "httperror" else None
        for holder, name in ((each, "status"), (response, "status_code"), (coded, "code")):
            if isinstance(status := getattr(holder, name, None), int) and 100 <= status < 600:
                return status, getattr(holder, "headers", None) or {}
    return 403 if str(error).startswith("Forbidden") else None, {}  # gcsfs says no more than that.


def _may_pass(error: Exception, status: int | None) -> bool:
    if status and status >= 400:
        return status in (408, 425, 429) or status >= 500
    lasting = ValueError, TypeError, ImportError, NotImplementedError, ssl.SSLCertVerificationError
    is_bad_login = re.search("Credentials|Authentication|error_perm", type(error).__name__)  # S3, SSH, FTP.
    return not isinstance(error, lasting) and not is_bad_login


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks for: as a number, as a date by its own clock, or in the Hub's way."""
    if (value := headers.get("retry-after", "").strip()).isdecimal():
        return float(value)
    if until := http_time(value):
        return max(until - (http_time(headers.get("date")) or time.time()), 0.0)
    spent = re.search(r"\br=0;\s*t=(\d+)", headers.get("ratelimit", ""))
    return float(spent[1]) + 1 if spent else None


def http_time(text: str | None) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        return email.utils.mktime_tz(parts) if (parts := email.utils.parsedate_tz(text)) else None
    return None
