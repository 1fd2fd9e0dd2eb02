"""Ships templates/ and runtime/ inside the package. All other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

DATA_FOLDERS = {"spncompile.templates": "templates", "spncompile.runtime": "runtime"}

setup(
    packages=[*find_packages(include=["spncompile", "spncompile.*"]), *DATA_FOLDERS],
    package_dir=DATA_FOLDERS,
    package_data={name: ["*", "*/*"] for name in DATA_FOLDERS}
    | {"spncompile": ["py.typed"], "spncompile.formats": ["*.capnp"]},
)
