"""What is compared: shapes, the formats that spell them, and measures of how much two overlap.

A shape has `is_proper`, upright `bounds`, a `size` and an `overlap` with another of its kind.
"""
