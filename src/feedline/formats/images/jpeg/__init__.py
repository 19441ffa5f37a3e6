"""A decoder, in kernels, for the JPEGs that nearly all datasets hold. Its pixels are libjpeg's, bit for bit.

It takes sequential, Huffman-coded, 8-bit files in one scan: grey, or YCbCr at 4:4:4, 4:2:2 or 4:2:0. It
declines any other file, and any in which something is amiss, and those go to libjpeg.

    header.py    finds the size and the tables
    huffman.py   bits to coefficients, several symbols to a look-up
    pixels.py    coefficients to samples, and samples to colours
    decoder.py   walks the scan, and makes pixels of one region alone
    fallback.py  the files that it declines
"""
