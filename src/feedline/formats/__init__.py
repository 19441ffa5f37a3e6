"""Bytes on disk: TFRecord framing, the Example codec, schemas and image codecs."""
