"""Builds the kernels where it can. setup.cfg describes the rest of the package."""

import os
import runpy
from glob import glob

from setuptools import Extension, setup

required = os.environ.get("DSFERRY_KERNELS") == "compiled"
stamp = runpy.run_path("readers/kernels/stamp.py")["source_stamp"]()
kernels = Extension(
    "readers.kernels.native",
    sources=sorted(glob("readers/kernels/src/*.c")),
    depends=sorted(glob("readers/kernels/src/*.h")),
    libraries=["jpeg", "xxhash"],
    define_macros=[("Py_LIMITED_API", "0x030B0000"), ("SOURCE_STAMP", str(stamp))],
    # Fused multiply-adds would round differently from numpy and Pillow.
    extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"],
    py_limited_api=True,
    optional=not required,
)
setup(ext_modules=[kernels], options={"bdist_wheel": {"py_limited_api": "cp311"}})
