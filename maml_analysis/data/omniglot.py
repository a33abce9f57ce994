"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015; MIT licence), from its makers' archives."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pooch

from maml_analysis.data.classes import Classes
from maml_analysis.data.pictures import image_files, pixels, read_folders
from maml_analysis.errors import InputError

SIZE = 28
ADDRESS = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
CHECKSUMS = {
    "images_background.zip": "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
    "images_evaluation.zip": "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
}
_NAMES = {"train": "images_background", "test": "images_evaluation"}


def downloaded() -> Path:
    """The folder that holds both archives. They are fetched once."""
    store = pooch.create(
        pooch.os_cache("maml-analysis"), ADDRESS, registry=CHECKSUMS, env="MAML_ANALYSIS_DATA"
    )
    try:
        for name in CHECKSUMS:
            store.fetch(name)
    except (OSError, ValueError) as error:
        advice = f"Fetch {' and '.join(CHECKSUMS)} from {ADDRESS}, and give their folder as --data"
        raise InputError(f"Omniglot could not be downloaded: {error}. {advice}") from None
    return Path(store.abspath)


def read_omniglot(folder: Path, size: int) -> Mapping[str, Classes]:
    """From the archives, or from the folders that they unpack to. Ink becomes 255, and paper 0."""
    splits = {}
    for split, name in _NAMES.items():
        if (archive := folder / f"{name}.zip").is_file():
            own = _from_archive(archive, size)
        elif (unpacked := folder / name).is_dir():
            own = read_folders(unpacked, image_files(unpacked), size)["train"]
        else:
            raise InputError(f"it has neither {name}.zip nor the folder {name}")
        splits[split] = {key: 255 - images for key, images in own.items()}
    return splits


def _from_archive(path: Path, size: int) -> Classes:
    found = defaultdict(list)
    try:
        with zipfile.ZipFile(path) as archive:
            for parts in sorted(name.split("/") for name in archive.namelist()):
                if len(parts) == 4 and parts[3].endswith(".png") and parts[3][0] != ".":
                    file = io.BytesIO(archive.read("/".join(parts)))
                    found["/".join(parts[1:3])].append(pixels(file, size)[:1])
    except zipfile.BadZipFile as error:
        raise InputError(f"{path.name} is damaged: {error}") from None
    return {name: np.stack(images) for name, images in found.items()}
