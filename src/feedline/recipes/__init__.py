"""Ready pipelines, written on the public API alone."""

from feedline.recipes import cifar10, detection, imagenet, segmentation

__all__ = ["cifar10", "detection", "imagenet", "segmentation"]
