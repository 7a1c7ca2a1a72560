"""Finding the GPU in this machine, and the limits of those that are not here."""

from functools import cache
from typing import Any

from tilewright.errors import TargetError
from tilewright.extras import importing
from tilewright.machine import GpuLimits

# The shared memory that one block may ask for, in KiB, for compiling without the device.
_CUDA_SHARED_KIB = {
    "sm_75": 64,
    "sm_80": 163,
    "sm_86": 99,
    "sm_87": 163,
    "sm_89": 99,
    "sm_90": 227,
    "sm_100": 227,
    "sm_120": 99,
}
_DEFAULT_ARCH = "sm_80"
FLUSH_CACHES = 3  # Writing this many times the size of the device's cache leaves nothing else in it.


def describe_cuda(arch: str | None) -> GpuLimits:
    """This machine's device, unless it has none or `arch` names another kind."""
    if (present := present_cuda_device()) and arch in (None, present.arch):
        return present
    arch = arch or _DEFAULT_ARCH
    if arch not in _CUDA_SHARED_KIB:
        raise TargetError(f"unknown CUDA architecture {arch!r}; the known ones are {', '.join(_CUDA_SHARED_KIB)}")
    return GpuLimits("generic CUDA device", arch, _CUDA_SHARED_KIB[arch] << 10)


@cache
def present_cuda_device() -> GpuLimits | None:
    try:
        return cuda_device()
    except TargetError:
        return None


@cache
def cuda_driver() -> Any:
    """The initialised `cuda.bindings.driver`."""
    with importing("cuda", "running CUDA code", TargetError):
        from cuda.bindings import driver
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        raise TargetError("running CUDA code needs the NVIDIA driver, and its library (libcuda) is missing") from None
    if status:
        raise TargetError(f"the NVIDIA driver finds no usable CUDA device ({status.name})")
    return driver


@cache
def cuda_device() -> GpuLimits:
    """The first device that CUDA_VISIBLE_DEVICES shows."""
    driver = cuda_driver()
    _, handle = driver.cuDeviceGet(0)

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.cuDeviceGetAttribute(key, handle)[1])

    return GpuLimits(
        name=driver.cuDeviceGetName(256, handle)[1].partition(b"\0")[0].decode(),
        arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        cache_bytes=attribute("L2_CACHE_SIZE"),
        max_threads=attribute("MAX_THREADS_PER_BLOCK"),
        max_threads_z=attribute("MAX_BLOCK_DIM_Z"),
        resident_threads=attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        registers=attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        warp_size=attribute("WARP_SIZE"),
    )


@cache
def opencl_handle() -> Any:
    """The `pyopencl.Device` that PYOPENCL_CTX chooses, or else the first."""
    with importing("pyopencl", "the opencl target", TargetError):
        import pyopencl
    try:
        return pyopencl.choose_devices(interactive=False)[0]
    except (pyopencl.Error, RuntimeError) as error:
        raise TargetError(
            f"found no OpenCL device ({error}); install the GPU's OpenCL driver, or PoCL to run on the CPU"
        ) from None


@cache
def opencl_device() -> GpuLimits:
    handle = opencl_handle()
    max_threads = min(handle.max_work_group_size, *handle.max_work_item_sizes[:2], GpuLimits.max_threads)
    return GpuLimits(
        name=handle.name.strip(),
        arch="opencl",
        shared_bytes=handle.local_mem_size,
        multiprocessors=handle.max_compute_units,
        cache_bytes=handle.global_mem_cache_size,
        max_threads=max_threads,
        max_threads_z=min(handle.max_work_item_sizes[2], max_threads),
        has_float64="cl_khr_fp64" in handle.extensions,
    )
