"""Web servers, as object stores and CDNs really behave."""

import base64
import email.utils
import itertools
import time
import traceback

import pytest

import feedline as fl
from tests.formats.records.support import bulk, cached, framed, payloads

FEW, MANY = payloads(20), bulk(800, 3000)  # The second takes several ranges.
SECRET = "TERCES-YREV"[::-1]
NAME, QUERY = "day%3D1%3A2/a%20b", "?X-Amz-Credential=a%2Fb&Signature=a%2Bb%2F%3D~"


def read(files, **options):
    return list(iter(fl.read_records(files, **options)))


def failure(files, **options):
    """All that Python would print."""
    with pytest.raises(fl.FeedlineError) as caught:
        read(files, **options)
    return "".join(traceback.format_exception(caught.value)) + repr(vars(caught.value))


@pytest.mark.parametrize("path", [NAME + QUERY, "moved"])
def test_a_signed_url_is_sent_as_it_came_and_only_with_get(web, path):
    def guard(request):
        if request.path == "/moved":
            return 302, {"Location": f"/{NAME}{QUERY}"}, b""
        return None if (request.command, request.path) == ("GET", f"/{NAME}{QUERY}") else (403, {}, b"")

    web.intercept = guard
    web.put(NAME, framed(MANY))
    assert read(f"{web.url}/{path}") == MANY
    assert fl.read_records(f"{web.url}/{path}")[700] == MANY[700]


def test_a_space_is_quoted(web):
    assert read(web.put("a%20b%C3%A9", framed(FEW)).replace("%20b%C3%A9", " bé")) == FEW


def test_a_url_that_is_signed_again_keeps_its_copy(web):
    url = web.put("a", framed(FEW))
    for signature in "12":
        assert fl.read_records(f"{url}?Expires={signature}&Signature={signature}")[3] == FEW[3]
    assert len(cached("copy")) == 1


def test_files_that_differ_only_in_their_query_are_not_confused(web):
    files = {"/get?key=1": framed([b"one"]), "/get?key=2": framed([b"two"])}
    web.intercept = lambda request: web.serve(request, files[request.path])
    ds = fl.read_records([web.url + name for name in files])
    assert [ds[0], ds[1]] == [b"one", b"two"]


def test_a_login_in_the_url_is_sent(web):
    expected = "Basic " + base64.b64encode(b"me:p@ss").decode()
    web.intercept = lambda request: request.headers["Authorization"] != expected and (401, {}, b"")
    assert read(web.put("a", framed(FEW)).replace("://", "://me:p%40ss@")) == FEW


@pytest.mark.parametrize("fault", [403, 404, 500, "loop", "damage", "break"])
@pytest.mark.parametrize("place", ["query", "login", "header"])
def test_no_message_shows_a_secret(web, place, fault):
    url, options = web.put("a", framed(FEW)[: -3 if fault == "damage" else None]), {}
    if place == "header":
        options = {"headers": {"Authorization": f"Bearer {SECRET}"}}
    else:
        url = f"{url}?sig={SECRET}" if place == "query" else url.replace("://", f"://me:{SECRET}@")
    web.status = fault if isinstance(fault, int) else None
    web.breaks = itertools.repeat(0 if fault == "break" else None)
    web.intercept = lambda request: fault == "loop" and (302, {"Location": request.path}, b"")
    message = failure(url, storage_options=options)
    assert f"{web.server_port}/a" in message and SECRET not in message


def test_no_state_or_description_shows_a_secret(web):
    ds = fl.read_records(web.put("a", framed(FEW)).replace("://", f"://me:{SECRET}@") + f"?sig={SECRET}")
    next(iter(ds))
    assert SECRET not in f"{ds!r} {ds.explain()} {ds.state_dict()}"


def test_every_request_is_tried_again(web):
    failing = itertools.cycle([503, 500, None])
    web.intercept = lambda _: (status := next(failing)) and (status, {}, b"")
    assert read(web.put("a", framed(FEW))) == FEW


def test_a_refusal_is_not_tried_again(web):
    web.status = 403
    assert "it may have expired" in failure(web.put("a", b"") + QUERY) and len(web.seen) == 1


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after(web, form):
    ds, until = fl.read_records(web.put("a", framed(FEW))), time.time() + 0.5
    asked = "1" if form == "seconds" else email.utils.formatdate(until + 1, usegmt=True)
    web.intercept = lambda _: time.time() < until and (429, {"Retry-After": asked}, b"")
    web.seen.clear()
    assert list(iter(ds)) == FEW and len(web.seen) <= 2


def test_a_wait_of_hours_is_an_error(web):
    web.intercept = lambda _: (503, {"Retry-After": 7200}, b"")
    assert "asks to wait 7,200 seconds" in failure(web.put("a", b""))


def mirrors():
    names = itertools.cycle("abc")
    return lambda data: {"ETag": f'"{next(names)}{hash(data)}"'}


def undated():
    seconds = itertools.count(time.time())
    return lambda _: {"Last-Modified": email.utils.formatdate(next(seconds), usegmt=True)}


@pytest.mark.parametrize("labels", [mirrors, undated])
def test_another_label_is_no_change_but_other_bytes_are(web, labels):
    web.labels = labels()
    ds = fl.read_records(web.put("a", framed(MANY)))
    assert list(iter(ds)) == list(iter(ds)) == MANY
    web.put("a", framed(MANY[::-1]))
    with pytest.raises(fl.ChangedError, match="it was replaced"):
        list(iter(ds))


def test_a_change_in_the_middle_alone_is_seen(web):
    ds = fl.read_records(web.put("a", framed(FEW)))
    web.put("a", framed([*FEW[:10], FEW[11], FEW[10], *FEW[12:]]))
    with pytest.raises(fl.ChangedError, match="it was replaced"):
        list(iter(ds))
