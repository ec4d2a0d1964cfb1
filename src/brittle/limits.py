"""Checks made on a user's file before it is read."""

import zipfile
from pathlib import Path

from brittle.errors import InputError

MAX_AGENT_BYTES = 2**30  # an Atari DQN with its optimiser is about 27 MB
MAX_DEMOS_BYTES = 2**32


def check_size(name: object, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{name} holds {size / 2**30:.1f} GiB or more, which is past the limit of {limit / 2**30:g} GiB."
        )


def check_archive(name: object, archive: zipfile.ZipFile, limit: int) -> None:
    check_size(f"{name}, unpacked,", sum(member.file_size for member in archive.infolist()), limit)


def check_file(path: Path, limit: int) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if not path.is_file():
        raise InputError(f"No such file: {path}")
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty.")
    check_size(path, size, limit)
    with path.open("rb") as file:
        if file.read(64).startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the file itself. Fetch it with `git lfs pull`.")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_archive(path, archive, limit)
