"""`fl.image`: ops on images, which are `[height, width, channels]` after any batch or frame axes."""

from feedline.ops.image.blur import gaussian_blur
from feedline.ops.image.boxes import crop_boxes, flip_boxes
from feedline.ops.image.color import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    random_brightness,
    random_contrast,
    random_hue,
    random_saturation,
    to_grayscale,
)
from feedline.ops.image.decoding import decode, decode_mask
from feedline.ops.image.erasing import random_erase
from feedline.ops.image.geometry import center_crop, crop, crop_or_pad, flip, random_crop, random_flip
from feedline.ops.image.letterbox import letterbox
from feedline.ops.image.mixing import cutmix, mixup
from feedline.ops.image.mosaic import mosaic
from feedline.ops.image.normalize import normalize, standardize
from feedline.ops.image.policy import rand_augment
from feedline.ops.image.resized_crop import random_crop_box, random_resized_crop, resized_crop
from feedline.ops.image.resizing import resize, resize_shorter
from feedline.ops.image.scene import Scene
from feedline.ops.image.tone import (
    autocontrast,
    enhance_brightness,
    enhance_color,
    enhance_contrast,
    enhance_sharpness,
    equalize,
    invert,
    posterize,
    solarize,
)
from feedline.ops.image.warp import affine, random_affine, rotate, shear, translate

__all__ = [
    "Scene",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "affine",
    "autocontrast",
    "center_crop",
    "crop",
    "crop_boxes",
    "crop_or_pad",
    "cutmix",
    "decode",
    "decode_mask",
    "enhance_brightness",
    "enhance_color",
    "enhance_contrast",
    "enhance_sharpness",
    "equalize",
    "flip",
    "flip_boxes",
    "gaussian_blur",
    "invert",
    "letterbox",
    "mixup",
    "mosaic",
    "normalize",
    "posterize",
    "rand_augment",
    "random_affine",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_crop_box",
    "random_erase",
    "random_flip",
    "random_hue",
    "random_resized_crop",
    "random_saturation",
    "resize",
    "resize_shorter",
    "resized_crop",
    "rotate",
    "shear",
    "solarize",
    "standardize",
    "to_grayscale",
    "translate",
]
