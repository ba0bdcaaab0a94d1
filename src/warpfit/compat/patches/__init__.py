"""For each library, the `VERSIONS` that warpfit knows, and the `REPLACEMENTS` for its functions.

A replacement gets every argument, by position. It gives NotImplemented for a call that it does not cover.
"""
