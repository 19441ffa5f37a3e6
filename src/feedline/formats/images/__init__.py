"""Encoded images: JPEG, PNG, WebP, GIF and BMP.

files.py      a column of them, measured and decoded
jpeg/         the usual kinds of JPEG, in kernels
libraries.py  all the others, one at a time
"""
