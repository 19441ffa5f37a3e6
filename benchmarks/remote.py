"""What 50 ms of latency costs a stream, and how much it fetches: `python -m benchmarks.remote`.

The server is another process, on loopback. It waits before each answer, and has no limit on its bandwidth.
Each rate is that of a whole epoch, the first batch included.
"""

import argparse
import asyncio
import io
import multiprocessing
import socket
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from aiohttp import web

import feedline as fl

LATENCY, ROW = 0.05, 4096
ORDERS = {"in order": lambda ds: ds, "shuffle(buffer)": lambda ds: ds.shuffle(4096)}


def serve(listener, folder, latency, sent):
    async def answer(request):
        await asyncio.sleep(latency.value)
        path, span = folder / request.match_info["kind"], request.http_range  # All the shards are alike.
        sent.value += min(span.stop, path.stat().st_size) - span.start
        return web.FileResponse(path)

    app = web.Application()
    app.router.add_get("/{number}.{kind}", answer)
    web.run_app(app, sock=listener, print=None, backlog=1024)


def tfrecord(path, rows):
    Path(fl.write_tfrecords(path, ({"bin": row} for row in rows))[0]).rename(path)
    return lambda urls: fl.read_tfrecords(urls, {"bin": "bytes[]"})


def parquet(path, rows):
    pq.write_table(pa.table({"bin": rows}), path, row_group_size=1024, use_dictionary=False)
    return fl.read_parquet


def webdataset(path, rows):
    with tarfile.open(path, "w") as out:
        for number, row in enumerate(rows):
            (member := tarfile.TarInfo(f"{number}.bin")).size = len(row)
            out.addfile(member, io.BytesIO(row))
    return fl.read_webdataset


def epoch(ds):
    start = time.perf_counter()
    for _ in ds.batch(256):
        pass
    return time.perf_counter() - start


def main():
    formats = {write.__name__: write for write in (tfrecord, parquet, webdataset)}
    parser = argparse.ArgumentParser("python -m benchmarks.remote", description=__doc__)
    parser.add_argument("formats", nargs="*", default=formats, help=", ".join(formats))
    parser.add_argument("--megabytes", type=int, default=2048, help="of an epoch")
    parser.add_argument("--shards", type=int, nargs="+", default=[128, 4], help="their sizes, in MB")
    parser.add_argument("--rounds", type=int, default=2, help="the best counts")
    args, forking = parser.parse_args(), multiprocessing.get_context("fork")
    latency, sent = forking.Value("d"), forking.Value("q")
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        forking.Process(target=serve, args=(listener, Path(folder), latency, sent), daemon=True).start()
        url, rng = f"http://127.0.0.1:{listener.getsockname()[1]}", np.random.default_rng(0)
        print(f"{'':42}{'MB/s':>8}{'at 50 ms':>10}{'cost':>6}{'fetched':>9}")
        for name in args.formats:
            for size in args.shards:
                path, count = Path(folder, name), args.megabytes // size
                read = formats[name](path, [rng.bytes(ROW) for _ in range((size << 20) // ROW)])
                urls, stored = [f"{url}/{n}.{name}" for n in range(count)], count * path.stat().st_size
                for order, arrange in ORDERS.items():
                    epoch(arrange(read(urls[:1])))  # Loads the kernels.
                    rates, sent.value = {0.0: 0.0, LATENCY: 0.0}, 0
                    for latency.value in [*rates] * args.rounds:
                        rate = stored / 1e6 / epoch(arrange(read(urls)))
                        rates[latency.value] = max(rates[latency.value], rate)
                    (near, far), fetched = rates.values(), sent.value / stored / (2 * args.rounds)
                    label = f"{name}, {size} MB shards, {order}"
                    print(f"{label:42}{near:8.0f}{far:10.0f}{1 - far / near:6.0%}{fetched:8.2f}x", flush=True)


if __name__ == "__main__":
    main()
