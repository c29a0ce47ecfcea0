"""The CUDA driver: loads PTX and launches it, in the context that the array libraries share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

MIN_CAPABILITY = 75
_captured: list[bytes] = []  # host memory that CUDA graphs copy from at each replay


@cache
def driver() -> Any:
    try:
        from cuda.bindings import driver as bindings
    except ImportError as error:
        raise ImportError("warpfold needs cuda-bindings for arrays on a GPU: pip install 'warpfold[cuda]'") from error
    try:
        (status,) = bindings.cuInit(0)
    except Exception as error:  # the bindings' own type for a missing library differs between releases
        raise RuntimeError("warpfold found no NVIDIA driver (libcuda): install release 530 or later") from error
    if status:
        raise RuntimeError(f"warpfold could not start the NVIDIA driver ({status.name}): install release 530 or later")
    return bindings


def checked(status: Any, *results: Any) -> Any:
    """The result of a driver call, which comes after its status."""
    if status:
        raise RuntimeError(f"warpfold: the CUDA driver reported {status.name}")
    return results[0] if results else None


class Device:
    def __init__(self, ordinal: int) -> None:
        self.driver = api = driver()
        handle, attribute = checked(*api.cuDeviceGet(ordinal)), api.CUdevice_attribute
        major = checked(*api.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle))
        minor = checked(*api.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle))
        self.capability: int = 10 * major + minor
        if self.capability < MIN_CAPABILITY:
            raise RuntimeError(f"warpfold needs a GPU of compute capability 7.5 or above, not {major}.{minor}")
        self.context = checked(*api.cuDevicePrimaryCtxRetain(handle))
        self._context_address = int(self.context)

    @contextmanager
    def current(self) -> Iterator[None]:
        checked(*self.driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def load(self, name: str, ptx: bytes) -> Any:
        with self.current():
            module = checked(*self.driver.cuModuleLoadData(ptx + b"\0"))
            return checked(*self.driver.cuModuleGetFunction(module, name.encode()))

    def launch(self, function: Any, blocks: int, threads: int, stream: int, arguments: int) -> None:
        """`arguments` is the address of an array of pointers to the kernel's arguments."""
        api = self.driver
        if int(api.cuCtxGetCurrent()[1]) == self._context_address:
            checked(*api.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, 0))
        else:  # another GPU is current, or none, as on a new thread
            with self.current():
                self.launch(function, blocks, threads, stream, arguments)

    def upload(self, pointer: int, content: bytes, stream: int) -> None:
        """Copy to the GPU in stream order. The driver has taken the bytes when this returns."""
        with self.current():
            if checked(*self.driver.cuStreamIsCapturing(stream)):
                _captured.append(content)
            checked(*self.driver.cuMemcpyHtoDAsync(pointer, content, len(content), stream))


device = cache(Device)
