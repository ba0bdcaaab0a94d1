"""Writes the boxes and scores of an .npz as the lines that main.cpp reads: to_text.py IN.npz OUT.txt."""

import sys

import numpy as np

source, destination = sys.argv[1:]
with np.load(source) as data:
    np.savetxt(destination, np.c_[data["boxes"], data["scores"]], "%.9g")  # nine digits identify a float32
