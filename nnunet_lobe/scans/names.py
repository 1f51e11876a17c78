"""Case names from file names."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from nnunet_lobe.errors import LobeError

IMAGE_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
MASK_WORDS = "lobe_?segmentation|lobes|lobe_?masks?|lungmask|segmentations?|segs?|masks?|labels?|gt|fissures"
_ROLE_SUFFIXES = re.compile(rf"(?<=.)([_.\- ]({MASK_WORDS}|lobe|pred|prediction))+$", re.IGNORECASE)
# "case_0000" may be a case of its own rather than a channel; files_by_case tells by the other files.
_CHANNEL = "_0000"
_SEGMENT_OUTPUT = "lobes"
_UNSAFE = re.compile('[<>:"/\\\\|?*\x00-\x1f\x7f\ud800-\udfff]')
_MAX_NAME_BYTES = 160


def image_extension(path: Path) -> str:
    """The extension of an image file in lower case, or "" for any other file."""
    name = path.name.lower()
    return next((extension for extension in IMAGE_EXTENSIONS if name.endswith(extension)), "")


def case_name(path: Path) -> str:
    """The file's name without its image extension. Other dots stay: LUNA16 names files by their series UID."""
    return path.name[: len(path.name) - len(image_extension(path))]


def itk_path(path: Path) -> str:
    """SimpleITK ends the process when it is given a name that is not valid UTF-8."""
    if re.search("[\ud800-\udfff]", str(path)):
        raise LobeError(f"{str(path)!a} has a name that is not valid UTF-8, which ITK cannot open. Rename it.")
    return str(path)


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden (which covers macOS's "._" files and our partial ones) or a system's own."""
    return name.startswith(".") or name in ("__MACOSX", "$RECYCLE.BIN", "@eaDir")


def pairing_key(name: str) -> str:
    """A case name without the endings that tell an image from its mask."""
    return _ROLE_SUFFIXES.sub("", name).removesuffix(_CHANNEL) or name


def files_by_case(folder: Path) -> dict[str, Path]:
    """The folder's image files, and the `<case>/lobes.*` that `segment` writes, under keys by which folders pair."""
    if not folder.is_dir():
        raise LobeError(f"{folder} is not a folder. Check the path.")
    named = []
    for path in sorted(folder.iterdir()):
        if is_litter(path.name):
            continue
        if path.is_dir():
            outputs = sorted(path.glob(f"{_SEGMENT_OUTPUT}.*"))
            named += [(path.name, file) for file in outputs if case_name(file) == _SEGMENT_OUTPUT]
        elif image_extension(path):
            named.append((case_name(path), path))

    bare = [_ROLE_SUFFIXES.sub("", name) for name, _ in named]
    counted = {name[: -len(_CHANNEL)] for name in bare if re.search(r"_(?!0000)\d{4}$", name)}
    files: dict[str, Path] = {}
    for name, (_, path) in zip(bare, named, strict=True):
        key = name if pairing_key(name) in counted else pairing_key(name)
        if key in files:
            raise LobeError(f"{files[key]} and {path} both name the case {key!r}. Move or rename one of them.")
        files[key] = path
    return files


def unique_names(wishes: Sequence[tuple[str, Path]]) -> list[str]:
    """Folder names for (name, path) pairs that differ even where the file system ignores case.

    All that share a name get their parent folders in front, so the order of the inputs decides nothing.
    """
    names = [_folder_name(name) for name, _ in wishes]
    routes = [Path(os.path.abspath(path)).parts[1:] for _, path in wishes]  # noqa: PTH100 (links stay as named)
    for group in _clashes(names):
        folders = {routes[index][:-1] for index in group}
        if len(folders) > 1:
            depth = next(n for n in itertools.count(1) if len({folder[-n:] for folder in folders}) == len(folders))
            for index in group:
                names[index] = _folder_name("_".join([*routes[index][:-1][-depth:], names[index]]))
    while clashes := _clashes(names):
        for group in clashes:
            for number, index in enumerate(sorted(group, key=routes.__getitem__), start=1):
                names[index] += f"_{number}"
    return names


def _clashes(names: list[str]) -> list[list[int]]:
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        groups.setdefault(unicodedata.normalize("NFC", name).casefold(), []).append(index)
    return [group for group in groups.values() if len(group) > 1]


def _folder_name(name: str) -> str:
    name = _UNSAFE.sub("_", name).strip(". ") or "scan"
    if len(encoded := name.encode()) > _MAX_NAME_BYTES:
        return f"{encoded[: _MAX_NAME_BYTES - 9].decode(errors='ignore')}_{hashlib.sha256(encoded).hexdigest()[:8]}"
    return name
