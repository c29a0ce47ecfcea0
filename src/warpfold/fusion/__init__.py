"""`fuse` and `explain`: a Python function traced on placeholders into one recipe."""
