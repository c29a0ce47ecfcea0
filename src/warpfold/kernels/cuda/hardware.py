"""The sizes of a GPU that schedules and kernels are made for."""

THREADS, WARP = 256, 32
SECTOR = 32  # bytes that are fetched together
