"""Builds the compiled CPU engine. It is optional: without it mixpert still installs, and runs on `xla`."""

import runpy
from pathlib import Path

from setuptools import Extension, setup

ENGINE = Path("mixpert", "_engines", "cpu")
sources = runpy.run_path(str(ENGINE / "sources.py"))

# It is a plain shared library that ctypes loads, so one build serves every version of Python.
engine = Extension(
    "mixpert._engines.cpu.libengine",
    sources=sorted(path.as_posix() for path in ENGINE.glob("src/*.cc")),
    depends=sorted(path.as_posix() for path in ENGINE.glob("src/*")),
    extra_compile_args=sources["compiler_flags"](),
    py_limited_api=True,
    optional=True,
)
setup(ext_modules=[engine], options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"force": True}})
