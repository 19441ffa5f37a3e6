"""Encoded images: JPEG, PNG, WebP, GIF, BMP, TIFF and AVIF.

files.py      a column of them, measured and decoded
jpeg/         the usual kinds of JPEG, in kernels
libraries.py  all the others, one at a time, through pillow.py and png.py
masks.py      the numbers that a file stores
folder.py     a folder of them for each class
"""
