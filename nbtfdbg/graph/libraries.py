"""Which source files are the user's, and which belong to libraries, wherever those lie."""

from __future__ import annotations

import contextlib
import csv
import enum
import functools
import glob
import os
import re
import sys
import sysconfig

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
_INIT = "__init__.py"

# These go by the name alone, so they serve for the files of another machine too.
_PACKAGE_FOLDER = re.compile(r".*[\\/](?:(?:site|dist)-packages|[^\\/]+\.(?:egg|whl))[\\/][^\\/]+")
_STANDARD_FOLDER = re.compile(r"[\\/]lib(64)?[\\/]python\d[\d.]*t?[\\/]")


class Owner(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()  # which may be the user's own program, installed
    PLATFORM = enum.auto()  # Python, the frameworks and this package


def is_users(filename: str) -> bool:
    return owner_of(filename) is Owner.USER


@functools.lru_cache(maxsize=16384)  # more than the modules of a large program
def owner_of(filename: str) -> Owner:
    """The disk is asked once for each file. The package of the main script is the user's."""
    if filename.startswith((PACKAGE, "<frozen ", *_framework_folders())):
        return Owner.PLATFORM
    if package := _installed_as(filename):
        main = getattr(sys.modules.get("__main__"), "__file__", None)
        is_program = isinstance(main, str) and _installed_as(main) == package
        return Owner.USER if is_program else Owner.LIBRARY
    path = _in_real_folder(filename)
    if path.startswith(_folder("stdlib")) or _STANDARD_FOLDER.search(path):
        return Owner.PLATFORM
    # What an installer puts there only calls an installed package.
    return Owner.LIBRARY if path.startswith(_folder("scripts")) else Owner.USER


@functools.cache
def _folder(kind: str) -> str:
    return os.path.realpath(sysconfig.get_path(kind)) + os.sep


def _framework_folders() -> list[str]:
    """Known by import, since a build from source has no installer's record."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in FRAMEWORKS)
    return [file.removesuffix(_INIT) for file in map(str, files) if file.endswith(_INIT)]


def _installed_as(filename: str) -> str | None:
    """The path of the installed top-level package or module that has this file, if any.

    A linked folder is what it leads to, since some editable installs are such links. A linked
    file is installed if either end is, since some installers link files to a store of their own.
    """
    path = _in_real_folder(filename)
    if (package := _package_at(path)) or not os.path.islink(path):
        return package
    return _package_at(os.path.realpath(path))


def _in_real_folder(filename: str) -> str:
    folder, name = os.path.split(filename)
    is_path = os.path.isabs(folder) and "\0" not in folder  # a dump may name anything
    return os.path.join(_real_folder(folder), name) if is_path else filename


_real_folder = functools.lru_cache(maxsize=4096)(os.path.realpath)


def _package_at(path: str) -> str | None:
    if match := _PACKAGE_FOLDER.match(path):
        return match[0]
    # `pip --target` fills a folder of any name, in which the user's own files may lie too.
    package = path
    while os.path.isabs(package) and (folder := os.path.dirname(package)) != package:
        with contextlib.suppress(OSError, ValueError, csv.Error):
            if path in _recorded_files(folder, os.stat(folder).st_mtime_ns):
                return package
        package = folder
    return None


@functools.lru_cache(maxsize=256)
def _recorded_files(folder: str, stamp: int) -> frozenset[str]:
    """The modules that installers say they put there. An editable install lists none."""
    names: list[str] = []
    records = glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD"))
    for record in filter(os.path.isfile, records):
        with open(record, encoding="utf-8", errors="replace", newline="") as file:
            names += (row[0] for row in csv.reader(file) if row and row[0].endswith(".py"))
    return frozenset(os.path.join(folder, name) for name in names)
