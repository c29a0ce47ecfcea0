"""Typed scalar and vector values over llvmlite, the targets they compile for, and the caches. Knows no tensors."""
