"""Computing the elements once: `Cache` is the stage, and the rest is how it is filled and kept."""

from feedline.dataset.stages.caching.stage import Cache

__all__ = ["Cache"]
