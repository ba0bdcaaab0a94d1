"""Kernels that are derived from a kernel's IR: its adjoint, and the form whose sums are reproducible."""
