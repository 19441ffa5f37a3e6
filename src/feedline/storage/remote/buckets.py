"""S3 and Google Cloud Storage. A range says which version it is of, so no other request has to."""

from collections.abc import Iterator
from typing import Any

from feedline.storage.entry import Entry
from feedline.storage.remote.store import RemoteStore

_CONNECTIONS = 100  # As aiohttp allows. botocore's 10 would hold ranges back.


class S3Store(RemoteStore):
    schemes, driver = ("s3", "s3a"), "s3fs"

    def connect(self, **more: Any) -> Any:
        config = {"max_pool_connections": _CONNECTIONS, **(self.options.get("config_kwargs") or {})}
        return super().connect(config_kwargs=config)

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        from fsspec.asyn import sync

        bucket, key, version = self.fs.split_path(file.url)
        request = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})

        async def get() -> tuple[dict[str, Any], bytes]:
            span = f"bytes={start}-{stop - 1 if stop else ''}"
            response = await self.fs._call_s3("get_object", Range=span, **request)
            async with response["Body"]:
                return response, await response["Body"].read()

        try:
            response, data = sync(self.fs.loop, get)
        except OSError as error:
            if "InvalidRange" not in str(error.__cause__):
                raise
            response, data = {}, b""
        if response.get("ETag", "").strip('"') != file.stamp:  # Some servers spell it otherwise in a listing.
            file.expect(self.look_up(file.url))
        yield data


class GoogleStore(RemoteStore):
    schemes, driver = ("gs", "gcs"), "gcsfs"
    stamps = ("generation",)  # The ETag also changes with the metadata.

    def fetch(self, file: Entry, start: int, stop: int | None) -> Iterator[bytes]:
        inner = self.inner(file.url)
        if "#" in inner or "?" in inner or not file.stamp:  # These would be taken for the generation's.
            yield from super().fetch(file, start, stop)
            return
        try:
            data = self.connect(version_aware=True).cat_file(f"{inner}#{file.stamp}", start=start, end=stop)
        except FileNotFoundError:
            data = b""
        if not data:
            file.expect(self.look_up(file.url))
        yield data
