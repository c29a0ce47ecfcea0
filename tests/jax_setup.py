"""What the JAX tests share. Importing it starts no JAX back end, so tests that fork are not disturbed."""

import importlib.util
import os

import numpy as np
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and CuPy use the same GPU
jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 4)

HAS_CUDA = any(importlib.util.find_spec(f"jax_cuda{release}_plugin") for release in (12, 13))
PLATFORMS = ["cpu", *[pytest.param("cuda", marks=pytest.mark.gpu)] * HAS_CUDA]
MATRICES = np.array([[[0.9, 0.31, -0.77], [-0.23, 1.13, 1.37]], [[1.21, -0.4, 2.13], [0.33, 0.71, -1.49]]]) * 2**0.01


@pytest.fixture(name="put", params=PLATFORMS)
def put_fixture(request):
    """`put(x)` is a JAX array on the platform under test, which is also the default one. x64 is off."""
    device = jax.devices(request.param)[0]
    with jax.default_device(device), jax.enable_x64(False):
        yield lambda x: jax.device_put(x, device)


def noise(rng, shape, dtype="float32"):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)
