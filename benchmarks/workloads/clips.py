"""16 frames in a row from H.264 files, with one random crop to 224. Batches of 8.

The files are as training sets are usually prepared: 5 seconds of 340 by 256, with a key frame each second and
x264's other defaults. Each pans across a real photograph.
"""

import io
import random

import numpy as np

from benchmarks.workload import Data, Workload
from benchmarks.workloads.photos import real_photos

COUNT, LENGTH, RATE, HEIGHT, WIDTH = 32, 150, 30, 256, 340
BATCH, FRAMES, SIZE = 8, 16, 224


def write(folder):
    import av
    from PIL import Image

    for number, data in enumerate(real_photos()[:COUNT]):
        photo = Image.open(io.BytesIO(data)).convert("RGB").resize((2 * WIDTH, 2 * HEIGHT))
        with av.open(folder / f"{number}.mp4", "w") as file:
            stream = file.add_stream("libx264", RATE, options={"g": str(RATE)}, width=WIDTH, height=HEIGHT)
            for at in range(LENGTH):
                box = (1.3 * at, 0.4 * at, WIDTH + 2 * at, HEIGHT + 0.9 * at)
                file.mux(stream.encode(av.VideoFrame.from_image(photo.resize((WIDTH, HEIGHT), box=box))))
            file.mux(stream.encode())


def feedline(folder):
    import feedline as fl

    def clip(data):
        return {"clip": fl.image.random_crop(fl.video.random_clip(data, FRAMES), SIZE, SIZE)}

    files = (
        fl.range(COUNT).shuffle().repeat().map_python(lambda number: (folder / f"{number}.mp4").read_bytes())
    )
    return files.map(clip).batch(BATCH)


def pyav(folder):
    """It seeks, decodes on one thread, keeps one converter, and converts only the clip's frames."""
    import av

    from benchmarks.peers import mapstyle

    def item(number):
        clip, converter = np.empty((FRAMES, SIZE, SIZE, 3), np.uint8), av.video.reformatter.VideoReformatter()
        with av.open(folder / f"{number}.mp4") as file:
            stream = file.streams.video[0]
            stream.thread_count = 1
            step = round(1 / (stream.average_rate * stream.time_base))
            start = random.randint(0, stream.frames - FRAMES) * step
            top, left = random.randint(0, stream.height - SIZE), random.randint(0, stream.width - SIZE)
            file.seek(start, stream=stream)
            frames = (frame for frame in file.decode(stream) if frame.pts >= start)
            for out in clip:
                pixels = converter.reformat(next(frames), format="rgb24", threads=1).to_ndarray()
                out[...] = pixels[top : top + SIZE, left : left + SIZE]
        return {"clip": clip}

    return mapstyle.batches(item, COUNT, BATCH)


WORKLOADS = {"clips": Workload(Data("clips", write), {"feedline": feedline, "PyAV": pyav})}
