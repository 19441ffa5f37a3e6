"""Ready pipelines, written on the public API alone."""

from feedline.recipes import cifar10, imagenet

__all__ = ["cifar10", "imagenet"]
