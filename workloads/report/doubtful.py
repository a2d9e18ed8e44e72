"""Contact sheets of the pictures that the check refused. They show paths and burned-in text, so they are private."""

from collections.abc import Mapping, Sequence

from workloads.cohort import shard
from workloads.cohort.doubts import Doubted
from workloads.cohort.radiograph import reasons
from workloads.fingerprint import fingerprint
from workloads.report.contact_sheet import captioned, page, thumbnail
from workloads.storage import Location, file_name

FOLDER = "doubtful"
A_PAGE, MOST_PAGES = 48, 20
PATH_LETTERS = 24  # as many as fit under a picture
# The order on the sheets: laterals are the commonest, and the least likely to be a mistake.
CAPTIONS = {
    reasons.NO_CHEST: "not a chest",
    reasons.NEGATIVE: "negative",
    reasons.TURNED_90: "turned 90",
    reasons.TURNED_180: "turned 180",
    reasons.TURNED_270: "turned 270",
    reasons.LOOKS_LATERAL: "not frontal",
}


def write_doubtful(folder: Location, by_centre: Mapping[str, Sequence[Doubted]], storage: Location, size: int) -> None:
    """Leave in `folder` just these pictures' pages. A page is named by what it shows, so none is drawn twice."""
    pages = {}
    for centre, doubted in by_centre.items():
        ordered = [each for reason in CAPTIONS for each in doubted if each.picture.header.doubt == reason]
        for number, start in enumerate(range(0, len(ordered), A_PAGE)[:MOST_PAGES], 1):
            shown = ordered[start : start + A_PAGE]
            content = fingerprint([(each.path, each.picture.image_id) for each in shown])
            pages[f"{file_name(centre)}-{number:02}-{content[:6]}.png"] = shown
    written = {file.path for file in folder.files()}
    for name in written - set(pages):
        (folder / name).delete()
    for name in set(pages) - written:
        tiles = []
        for each in pages[name]:
            image_id, header, address = each.picture
            pixels = shard.decode(shard.read_cell(storage / address.shard, address.row_group), size)
            lines = CAPTIONS[header.doubt or ""], each.path[-PATH_LETTERS:], image_id[:10]
            tiles.append(captioned(thumbnail(pixels), *lines))
        (folder / name).write_bytes(page(tiles))
