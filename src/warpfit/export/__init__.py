"""A compiled kernel or program as a source file and a C header, which build with no warpfit."""
