"""`numba-ext info`. It must work on a broken installation, which is when people run it."""

import functools
import platform
from collections.abc import Callable
from importlib import metadata

from cuda.bindings import driver, nvjitlink
from cuda.core import Device

from numba_ext._numba.api import IN_SIMULATOR, cuda
from numba_ext._toolchain import architectures
from numba_ext._toolchain.architectures import arch_names, nvrtc_version, supported_capabilities
from numba_ext._toolchain.libraries import library_path

_PACKAGES = "numba-ext numba-cuda numba llvmlite numpy cuda-core cuda-bindings cuda-pathfinder"


def _show(label: str, find: Callable[[], object]) -> None:
    try:
        found = find()
    except (RuntimeError, OSError, metadata.PackageNotFoundError) as error:
        found = f"not found ({str(error).strip().splitlines()[0]})"
    print(f"{label:16} {found}")


def _library(name: str, version: tuple[int, int] | None = None) -> str:
    path = library_path(name)
    return f"{version[0]}.{version[1]}, {path}" if version else path


def _driver() -> str:
    version = driver.cuDriverGetVersion()[1]
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


def _launch_path() -> str:
    if IN_SIMULATOR:
        return "the simulator (NUMBA_ENABLE_CUDASIM=1 is set)"
    from numba_ext.runtime.native.availability import WHY_UNAVAILABLE

    return f"Python: {WHY_UNAVAILABLE}" if WHY_UNAVAILABLE else "native"


def _gpu(device: Device) -> str:
    capability = int(device.arch)
    choice = architectures.for_gpu(capability, supported_capabilities())
    form = "PTX" if choice.as_ptx else "cubins"
    return f"{device.name}, sm_{capability}; runs {form} for {choice.arch}"


def run() -> int:
    _show("Python", platform.python_version)
    for package in _PACKAGES.split():
        _show(package, functools.partial(metadata.version, package))
    _show("NVRTC", lambda: _library("nvrtc", nvrtc_version()))
    _show("nvJitLink", lambda: _library("nvJitLink", nvjitlink.version()))
    _show("libNVVM", lambda: _library("nvvm"))
    _show("architectures", lambda: arch_names(supported_capabilities()))
    _show("launch path", _launch_path)
    _show("driver", _driver)
    devices = Device.get_all_devices() if cuda.is_available() and not IN_SIMULATOR else ()
    for device in devices:
        _show(f"GPU {device.device_id}", functools.partial(_gpu, device))
    if not devices:
        print(f"{'GPU':16} none")
    return 0
