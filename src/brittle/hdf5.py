"""HDF5 files, which can point into other files and declare arrays far larger than themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from brittle.errors import InputError, import_extra
from brittle.limits import check_size

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def datasets_of(file: Any) -> dict[str, Any]:
    """By path. Links are not followed."""
    found = {}
    file.visititems(lambda path, item: found.update({path: item}) if hasattr(item, "dtype") else None)
    return found


@contextmanager
def open_hdf5(source: Path | BinaryIO, name: object, limit: int, extra: str) -> Iterator[Any]:
    """Refuses a file that keeps any data outside itself, or whose arrays pass the limit."""
    h5py = import_extra("h5py", extra)
    with h5py.File(source, "r", locking=False) as file:
        datasets = datasets_of(file).values()
        links_out = file.visititems_links(lambda _, link: isinstance(link, h5py.ExternalLink) or None)
        if links_out or any(dataset.external or dataset.is_virtual for dataset in datasets):
            raise InputError(f"{name} refers to data in other files, which brittle does not open. Save it whole.")
        check_size(f"{name}, unpacked,", sum(dataset.nbytes for dataset in datasets), limit)
        yield file
