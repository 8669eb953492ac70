"""Compiles every .pyx file, and every .py file that has a .pxd beside it.

ZABFAST_BUILD=sanitize adds ASan and UBSan.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

MODE = os.environ.get("ZABFAST_BUILD", "release")
FLAGS = {
    "release": ["-O2", "-g0"],
    "sanitize": ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-wrapv"],
}[MODE]

declared = (each.with_suffix(".py") for each in Path("zabfast").rglob("*.pxd"))
sources = sorted([*Path("zabfast").rglob("*.pyx"), *filter(Path.exists, declared)])
modules = {".".join(source.with_suffix("").parts): [str(source)] for source in sources}
# Cython generates this one. Without it, each module takes 15 kB of memory for a copy of its own.
RUNTIME = "zabfast._native.cython_runtime"
extensions = [
    Extension(name, files, extra_compile_args=FLAGS, extra_link_args=FLAGS)
    for name, files in (modules | {RUNTIME: []}).items()
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir=f"build/{MODE}",
        shared_utility_qualified_name=RUNTIME,
        shared_utility_features_disabled=["MemoryView"],
        compiler_directives={"language_level": 3, "auto_pickle": False, "annotation_typing": False},
    ),
    # A directory for each mode, or one mode would link the other's objects.
    options={"build": {"build_base": f"build/{MODE}"}, "build_ext": {"parallel": os.cpu_count()}},
)
