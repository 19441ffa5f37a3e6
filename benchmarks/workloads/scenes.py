"""Real photographs with masks or boxes, one file each. Every system gives uint8 images, in batches of 16.

Segmentation: decode both, scale the shorter side to 256 to 1,024, crop or pad to 512, flip, and jitter
brightness, contrast, saturation and hue. Detection: a mosaic of four at 640, and an affine warp to 640.
"""

import random

import numpy as np

from benchmarks.workload import Data, Workload
from benchmarks.workloads.photos import real_photos

COUNT, BATCH = 512, 16
CROP, SCALE, IGNORE = 512, (0.5, 2.0), 255
SIZE, GREY, ROOM = 640, 114, 64
DEGREES, ZOOM, SHIFT, VISIBLE = 10, (0.5, 1.5), 0.1, 0.1


def write(folder):
    """A mask has the outlines of its photograph's light and dark regions. Boxes are `xyxy`, then a label."""
    import cv2

    photos, rng, marks = real_photos(), np.random.default_rng(0), []
    for number in range(COUNT):
        data = photos[number % len(photos)]
        grey = cv2.imdecode(
            np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
        )
        (folder / f"{number}.jpg").write_bytes(data)
        cv2.imwrite(
            folder / f"{number}.png",
            cv2.GaussianBlur(grey, (0, 0), 10) // 50,
            [cv2.IMWRITE_PNG_COMPRESSION, 6],
        )
        first = rng.uniform(0, 0.7, (rng.integers(1, 15), 2))
        boxes = np.hstack([first, first + rng.uniform(0.05, 0.3, first.shape)]) * np.tile(grey.shape[::-1], 2)
        marks.append(np.column_stack([boxes, rng.integers(80, size=len(boxes))]).astype(np.float32))
    np.savez(folder / "boxes.npz", *marks)


def marks_in(folder):
    return list(np.load(folder / "boxes.npz").values())


def feedline_segmentation(folder):
    import feedline as fl
    from feedline.recipes import segmentation

    def read(number):
        return (folder / f"{number}.jpg").read_bytes(), (folder / f"{number}.png").read_bytes()

    def augment(files):
        scene = fl.image.Scene(fl.image.decode(files[0]), masks=fl.image.decode_mask(files[1]))
        scene = segmentation.augment(scene, CROP, IGNORE)
        return {"image": scene.image, "mask": scene.masks.astype("uint8")}

    return fl.range(COUNT).shuffle().repeat().map_python(read).map(augment).batch(BATCH)


def feedline_detection(folder):
    import feedline as fl

    marks = marks_in(folder)

    def read(number):
        return (folder / f"{number}.jpg").read_bytes(), marks[number]

    def fitted(data, marks):
        scene = fl.image.Scene(fl.image.decode(data), boxes=marks[:, :4], labels=marks[:, 4].astype("int64"))
        sides = scene.image.shape[:2]
        height, width = (np.ceil(side * SIZE / np.maximum(*sides)).astype("int64") for side in sides)
        return fl.image.resize(scene, height, width, antialias=False)

    def augment(four):
        scene = fl.image.mosaic([fitted(*each) for each in four], 2 * SIZE, fill=GREY)
        scene = fl.image.random_affine(
            scene, SIZE, degrees=DEGREES, scale=ZOOM, translate=SHIFT, fill=GREY, min_visible=VISIBLE
        )
        boxes, labels = fl.pad_to(scene.boxes, (ROOM, 4)), fl.pad_to(scene.labels, (ROOM,), fill=-1)
        return {"image": scene.image, "boxes": boxes, "labels": labels}

    four = fl.zip(tuple(fl.range(COUNT).shuffle(seed=seed).map_python(read) for seed in range(4)))
    return four.repeat().map(augment).batch(BATCH)


def opencv():
    """With one thread in each worker, as albumentations' manual advises."""
    import cv2

    cv2.setNumThreads(0)
    return cv2


def photo(cv2, folder, number):
    return cv2.imread(folder / f"{number}.jpg", cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def albumentations_segmentation(folder):
    from benchmarks.peers import mapstyle  # noqa: I001  It turns the check for updates off.
    import albumentations as A

    cv2 = opencv()
    steps = [
        A.SmallestMaxSize(list(range(int(CROP * SCALE[0]), int(CROP * SCALE[1]), 8))),
        A.RandomCrop(CROP, CROP, pad_if_needed=True, fill_mask=IGNORE),
        A.HorizontalFlip(),
        A.ColorJitter(0.25, 0.5, 0.5, 0.05, p=1),
    ]
    augment = A.Compose(steps)

    def item(number):
        mask = cv2.imread(folder / f"{number}.png", cv2.IMREAD_UNCHANGED)
        return augment(image=photo(cv2, folder, number), mask=mask)

    return mapstyle.batches(item, COUNT, BATCH)


def opencv_segmentation(folder):
    """By hand: only what the crop shows is resized, and the four colour changes are two tables."""
    from benchmarks.peers import mapstyle

    cv2, levels = opencv(), np.arange(256.0)

    def jittered(image):
        means, contrast = np.array(cv2.mean(image)[:3]), random.uniform(0.5, 1.5)
        tones = (levels[:, None] - means) * contrast + means + random.uniform(-32, 32)
        hsv = cv2.cvtColor(cv2.LUT(image, tones.clip(0, 255).astype(np.uint8)[None]), cv2.COLOR_RGB2HSV)
        tables = (
            (levels + random.uniform(-9, 9)) % 180,
            (levels * random.uniform(0.5, 1.5)).clip(0, 255),
            levels,
        )
        return cv2.cvtColor(cv2.LUT(hsv, np.dstack(tables).astype(np.uint8)), cv2.COLOR_HSV2RGB)

    def item(number):
        image, mask = photo(cv2, folder, number), cv2.imread(folder / f"{number}.png", cv2.IMREAD_UNCHANGED)
        scale = CROP * random.uniform(*SCALE) / min(mask.shape)
        spans = [min(round(CROP / scale), side) for side in mask.shape]
        top, left = (random.randint(0, side - span) for side, span in zip(mask.shape, spans, strict=True))
        height, width = (min(round(side * scale), CROP) for side in mask.shape)
        flips, result = random.random() < 0.5, {}
        for key, pixels, method, fill in (
            ("image", image, cv2.INTER_LINEAR, 0),
            ("mask", mask, cv2.INTER_NEAREST, IGNORE),
        ):
            pixels = pixels[top : top + spans[0], left : left + spans[1]]
            pixels = cv2.resize(pixels, (width, height), interpolation=method)
            if min(height, width) < CROP:
                pixels = cv2.copyMakeBorder(
                    pixels, 0, CROP - height, 0, CROP - width, cv2.BORDER_CONSTANT, value=fill
                )
            result[key] = cv2.flip(pixels, 1) if flips else pixels
        return result | {"image": jittered(result["image"])}

    return mapstyle.batches(item, COUNT, BATCH)


def padded(boxes, labels):
    spare = ROOM - len(boxes)
    boxes = np.pad(np.asarray(boxes, np.float32).reshape(-1, 4), [(0, spare), (0, 0)])
    return {"boxes": boxes, "labels": np.pad(np.asarray(labels, np.int64), (0, spare), constant_values=-1)}


def opencv_mosaic(cv2, folder, marks, number):
    """As the YOLO family makes it: the canvas, and the boxes on it with their labels."""
    canvas, found = np.full((2 * SIZE, 2 * SIZE, 3), GREY, np.uint8), []
    y, x = (random.randint(SIZE // 2, 3 * SIZE // 2) for _ in range(2))
    for corner, each in enumerate([number, *random.choices(range(COUNT), k=3)]):
        image = photo(cv2, folder, each)
        scale = SIZE / max(image.shape)
        image = cv2.resize(image, None, fx=scale, fy=scale)
        top, left = y - image.shape[0] * (corner < 2), x - image.shape[1] * (corner % 2 == 0)
        shown = image[max(-top, 0) : 2 * SIZE - top, max(-left, 0) : 2 * SIZE - left]
        canvas[max(top, 0) :, max(left, 0) :][: shown.shape[0], : shown.shape[1]] = shown
        found.append(marks[each] * [*[scale] * 4, 1] + [left, top, left, top, 0])
    found = np.concatenate(found)
    return canvas, found[:, :4].clip(0, 2 * SIZE), found[:, 4]


def opencv_detection(folder):
    from benchmarks.peers import mapstyle

    cv2, marks = opencv(), marks_in(folder)

    def item(number):
        canvas, boxes, labels = opencv_mosaic(cv2, folder, marks, number)
        matrix = cv2.getRotationMatrix2D(
            (SIZE, SIZE), random.uniform(-DEGREES, DEGREES), random.uniform(*ZOOM)
        )
        matrix[:, 2] += [SIZE * (random.uniform(-SHIFT, SHIFT) - 0.5) for _ in range(2)]
        image = cv2.warpAffine(canvas, matrix, (SIZE, SIZE), borderValue=(GREY,) * 3)
        corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:, :2].T + matrix[:, 2]
        whole = np.hstack([corners.min(axis=1), corners.max(axis=1)])
        cut = whole.clip(0, SIZE)
        before, after = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (whole, cut))
        kept = (after > 0) & (after >= VISIBLE * before)
        return {"image": image, **padded(cut[kept], labels[kept])}

    return mapstyle.batches(item, COUNT, BATCH)


DATA = Data("scenes", write)
WORKLOADS = {
    "scenes-segmentation": Workload(
        DATA,
        {
            "feedline": feedline_segmentation,
            "albumentations": albumentations_segmentation,
            "OpenCV": opencv_segmentation,
        },
    ),
    "scenes-detection": Workload(DATA, {"feedline": feedline_detection, "OpenCV": opencv_detection}),
}
