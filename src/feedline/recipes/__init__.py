"""Ready pipelines, written on the public API alone."""

from feedline.recipes import chat, cifar10, detection, imagenet, pretraining, segmentation, speech

__all__ = ["chat", "cifar10", "detection", "imagenet", "pretraining", "segmentation", "speech"]
