"""What runs kernels: the thread pool and the CUDA driver. Knows no index expressions."""
