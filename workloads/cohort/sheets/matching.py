"""Which image a cell means. Where it could mean several, nothing is guessed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from workloads.cohort.sheets.faults import Faults
from workloads.cohort.sheets.records import SourceImage

# Only these count as extensions, since a UID's last dot starts none.
EXTENSION = re.compile(r"(?:\.(?:dcm|dicom|dic|ima|img|png|jpe?g|jp2|tiff?|bmp))+$", re.IGNORECASE)
ABSOLUTE = re.compile(r"/|\w+:/")
WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0)?")
# Label Studio puts a hash before a file's name, and Roboflow puts one after it.
HASHED = re.compile(r"[0-9a-f]{8}(?:-|__)(.+)|(.+?)(?:_(?:png|jpe?g|dcm|PNG|JPE?G))?\.rf\.\w{20,32}(?:\.\w+)?")


Images = Sequence[SourceImage]


class Fit(NamedTuple):
    images: Images = ()
    ambiguous: bool = False
    loose: bool = False  # by another extension or by zeros put back, so an exact row has the better claim
    outside: str = ""  # the cell's folders above the part that fits


NO_FIT = Fit()


def _plain(path: str) -> str:
    if not path.isascii():
        path = unicodedata.normalize("NFC", path)
    path = path.replace("\\", "/")
    return re.sub(r"/+(\./+)*", "/", path).removeprefix("./") if "//" in path or "./" in path else path


def _stem(path: str) -> str:
    return EXTENSION.sub("", path).casefold()


def bare_name(cell: str) -> str:
    """A file's name without its folders and extension."""
    return _stem(_plain(cell)).rpartition("/")[2]


def _as_uploaded(cell: str) -> tuple[str, bool]:
    """The path behind an annotation tool's address, and whether a hash that could be no date was taken off."""
    path = unquote(cell.partition("?d=")[2] or cell.partition("?")[0])
    folder, _, name = _plain(path).rpartition("/")
    if hashed := HASHED.fullmatch(name):
        return hashed[1] or hashed[2], "/upload/" in path or not name[:8].isdigit() or bool(hashed[2])
    return f"/{folder}/{name}" if path != cell else cell, False


def _grouped(keys: Iterable[str | None], images: Images) -> dict[str, list[SourceImage]]:
    groups: dict[str, list[SourceImage]] = {}
    for key, image in zip(keys, images, strict=True):
        if key:
            groups.setdefault(key, []).append(image)
    return groups


def several_pictures(images: Images) -> bool:
    return len(images) > 1 and len({image.picture or image.path for image in images}) > 1


class ImageIndex:
    """A centre's files under each name that a sheet may use."""

    def __init__(self, images: Images) -> None:
        self._images = images
        self._stems = [_stem(_plain(image.path)) for image in images]
        self._by_stem = _grouped(self._stems, images)
        self._by_uid = _grouped((image.sop_uid for image in images), images)
        self._by_accession = _grouped(((image.accession or "").strip().casefold() for image in images), images)
        self._by_study = _grouped((image.study_uid for image in images), images)
        self._by_name = _grouped((stem.rpartition("/")[2] for stem in self._stems), images)
        self._by_ending = {1: self._by_name}
        self._widths = {len(name) for name in (*self._by_name, *self._by_accession) if name.isdigit()}

    def resolve(self, rows: Mapping[str, Sequence[int]], match: str | None, faults: Faults) -> dict[str, Images]:
        """The files that each cell means, given the rows that hold it. One that means none is left out."""
        named = {
            "path": (self._as_path, self._by_stem),
            "uid": (self._as_uid, self._by_uid),
            "accession": (self._as_accession, self._by_accession),
            "study": (self._as_study, self._by_study),
        }
        ways = [way for name, (way, names) in named.items() if names and match in (name, None)]
        fits = {cell: fit for cell in rows if (fit := self._fit(cell, ways)).images}
        if match in ("path", None):
            fits |= self._as_renamed([cell for cell in rows if cell not in fits])
        # Only where no cell names a file, or the row of a missing image could label a whole folder.
        if not fits and match in ("folder", None):
            fits = {cell: fit for cell in rows if (fit := self._as_folder(cell)).images}
        if any(fit.loose or fit.outside for fit in fits.values()):
            fits = _settle_rivals(fits)
        for cell in (cell for cell, fit in fits.items() if fit.ambiguous):
            faults.add(
                "the image cannot be told from another that fits as well. Write its whole path within "
                "`images` as text, or say what the column holds with `match: path`, `uid`, `accession`, "
                "`study` or `folder`.",
                rows[cell],
                cell,
            )
        return {cell: fit.images for cell, fit in fits.items() if not fit.ambiguous}

    def _fit(self, cell: str, ways: Sequence[Callable[[str], Fit]]) -> Fit:
        fits = [fit for way in ways if (fit := way(cell)).images]
        if len(fits) < 2:
            return fits[0] if fits else NO_FIT
        fits = [fit for fit in fits if not fit.loose] or fits
        fits = [fit for fit in fits if any(image.kept or image.damaged for image in fit.images)] or fits
        kept = {frozenset(image.picture or image.path for image in fit.images if image.kept) for fit in fits}
        return fits[0]._replace(ambiguous=True) if len(kept) > 1 else fits[0]

    def _as_uid(self, cell: str) -> Fit:
        if not (images := self._by_uid.get(cell)):
            return NO_FIT
        return Fit(images, several_pictures([image for image in images if image.kept]))

    def _as_accession(self, cell: str) -> Fit:
        """An accession number stands for a whole examination, so for all its images."""
        return self._padded(cell, self._by_accession) or Fit(self._by_accession.get(cell.casefold(), ()))

    def _as_study(self, cell: str) -> Fit:
        return Fit(self._by_study.get(cell, ()))

    def _as_renamed(self, cells: Sequence[str]) -> dict[str, Fit]:
        """For the names that an annotation tool gave. Two uploads of one name may be different pictures."""
        originals = {cell: _as_uploaded(cell) for cell in cells}
        has_hashes = any(is_hash for _, is_hash in originals.values())
        paths = {cell: path for cell, (path, _) in originals.items() if path != cell and (has_hashes or "/" in path)}
        uses = Counter(paths.values())
        fits = {cell: fit for cell, path in paths.items() if (fit := self._as_path(path)).images}
        return {
            cell: fit._replace(loose=True, ambiguous=fit.ambiguous or uses[paths[cell]] > 1)
            for cell, fit in fits.items()
        }

    def _as_folder(self, cell: str) -> Fit:
        """A folder stands for all the images below it. `5001` also finds `s5001`."""
        name = number[1] if (number := WHOLE_NUMBER.fullmatch(cell)) else _plain(cell).strip("/").casefold()
        last = name.rpartition("/")[2]
        found = self._folders.get(last, {})
        fitting = [f for f in found if last == name or f"/{f}".endswith(f"/{name}") or name.endswith(f"/{f}")]
        return Fit(found[fitting[0]], len(fitting) > 1) if fitting else NO_FIT

    @cached_property
    def _folders(self) -> dict[str, dict[str, list[SourceImage]]]:
        """The files below each folder, by the folder's name and then by its path."""
        folders: dict[str, dict[str, list[SourceImage]]] = {}
        for stem, image in zip(self._stems, self._images, strict=True):
            while stem := stem.rpartition("/")[0]:
                name = stem.rpartition("/")[2]
                for key in {name, re.sub(r"^[a-z_-]+(?=\d+$)", "", name)}:
                    folders.setdefault(key, {}).setdefault(stem, []).append(image)
        return folders

    def _as_path(self, cell: str) -> Fit:
        path = _plain(cell)
        stem = _stem(path)
        if padded := self._padded(cell, self._by_name):
            return padded._replace(ambiguous=padded.ambiguous or several_pictures(padded.images))
        images: Images | None = self._ending_in(stem.count("/") + 1).get(stem)
        outside = ""
        if not images and "/" in stem:
            images, outside = self._from_elsewhere(stem)
        if not images:
            return NO_FIT
        if len(images) > 1:
            images = _closest(path, images)
        named = path.rpartition("/")[2].casefold()
        loose = not _plain(images[0].path).casefold().endswith(named) and bool(EXTENSION.search(path))
        return Fit(images, several_pictures(images), loose, outside)

    def _from_elsewhere(self, stem: str) -> tuple[list[SourceImage] | None, str]:
        """For a path that starts above `images`, as those of the exporting machine do."""
        outside, rest = "", stem
        while "/" in rest:
            folder, _, rest = rest.partition("/")
            outside += f"{folder}/"
            if rest in self._by_stem:
                return self._by_stem[rest], outside
        # Folders that differ can be overlooked only where a file's name alone tells every file apart.
        if ABSOLUTE.match(stem) and len(self._by_name) == len(self._by_stem):
            return self._by_name.get(rest), outside
        return None, ""

    def _padded(self, cell: str, by_name: Mapping[str, Images]) -> Fit | None:
        """For a number whose leading zeros a spreadsheet has dropped, such as 7 or 7.0 for 007."""
        if cell in by_name or not (number := WHOLE_NUMBER.fullmatch(cell)):
            return None
        digits = number[1]
        names = sorted(by_name.keys() & {digits.zfill(width) for width in self._widths})
        if len(names) > 1:
            return Fit(by_name[names[0]], ambiguous=True)
        return Fit(by_name[names[0]], loose=names[0] != digits) if names else None

    def _ending_in(self, parts: int) -> dict[str, list[SourceImage]]:
        """The files by the last parts of their paths. Every patient's folder may hold an IM0001."""
        if parts not in self._by_ending:
            split = (stem.rsplit("/", parts) for stem in self._stems)
            endings = ("/".join(path[-parts:]) if len(path) >= parts else None for path in split)
            self._by_ending[parts] = _grouped(endings, self._images)
        return self._by_ending[parts]


def _closest(path: str, images: Images) -> Images:
    """Of files that share a stem, those with the cell's extension, its whole path and its letter case."""
    name = path.rpartition("/")[2]
    tests: list[Callable[[str], bool]] = [
        lambda other: name == EXTENSION.sub("", name) or other.casefold().endswith(name.casefold()),
        lambda other: _stem(other) == _stem(path),
        lambda other: f"/{path}".endswith(f"/{other}") or f"/{other}".endswith(f"/{path}"),
    ]
    for test in tests:
        images = [image for image in images if test(_plain(image.path))] or images
    if len({_stem(image.path) for image in images}) == 1:  # such as a DICOM and its unreadable preview
        return [image for image in images if image.kept] or images
    return images


def _settle_rivals(fits: dict[str, Fit]) -> dict[str, Fit]:
    """Cells that name different files must not all land on the one file that is there."""
    firm = {image.path for fit in fits.values() if not fit.loose for image in fit.images}
    fits = {cell: fit for cell, fit in fits.items() if not (fit.loose and fit.images[0].path in firm)}
    folder = {fit.images[0].path: fit.outside for fit in fits.values()}
    contested = {fit.images[0].path for fit in fits.values() if folder[fit.images[0].path] != fit.outside}
    return {
        cell: fit._replace(ambiguous=True) if fit.outside and fit.images[0].path in contested else fit
        for cell, fit in fits.items()
    }
