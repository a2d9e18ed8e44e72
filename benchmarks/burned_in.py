"""Plant text in radiographs, cover it as a report does, and ask Tesseract to read what is left.

    python -m benchmarks.burned_in IMAGES --size 256

It needs Debian's tesseract-ocr, tesseract-ocr-kor, fonts-nanum, fonts-liberation and fonts-dejavu. Tesseract shares
nothing with the detector. It is given the text's own place at the stored size, which is more than a report shows.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from workloads.cohort.burned_in import cover_text
from workloads.cohort.radiograph import resize
from workloads.cohort.radiograph.read import decode
from workloads.cohort.radiograph.resampling import to_8_bits

TEXTS = {
    "eng": ("TESTNAME^PLANTED", "Sample, Madeup Q.", "DUMMY 00482913", "Nobody Example", "FAKE NAME 1933-04-05"),
    "kor": ("시험용", "가짜이름", "테스트 환자", "예시성명 00482913"),
}
FONTS = {
    "eng": ("DejaVuSans", "DejaVuSansMono-Bold", "DejaVuSerif", "LiberationSans-Bold", "LiberationSerif-Italic"),
    "kor": ("NanumGothic", "NanumGothicBold", "NanumMyeongjo"),
}
ORIGINAL = 1024  # the side at which text is planted, before ingest's resize
HEIGHTS = 0.015, 0.07  # of the picture
READ_LETTERS = 0.4  # the share of a text that must be read in order
# Where lungs can be in a frontal: two ellipses, by their middles and radii as shares of the side.
LUNGS = ((0.31, 0.48, 0.17, 0.28), (0.69, 0.48, 0.17, 0.28))


@dataclass(frozen=True)
class Planted:
    square: np.ndarray
    ink: np.ndarray  # True where the text is
    text: str
    language: str
    quarter_turns: int


def plant(rng: Generator, pixels: np.ndarray, size: int, language: str) -> Planted:
    """White, black or boxed; in a corner, along an edge or anywhere; and one in eight on its side."""
    text, height = str(rng.choice(TEXTS[language])), ORIGINAL * np.exp(rng.uniform(*np.log(HEIGHTS)))
    font = ImageFont.truetype(f"{rng.choice(FONTS[language])}.ttf", round(height))
    left, top, right, bottom = font.getbbox(text)
    stamp = Image.new("L", (int(right - left) + 8, int(bottom - top) + 8))
    ImageDraw.Draw(stamp).text((4 - left, 4 - top), text, 255, font)
    turns = int(rng.choice([1, 3])) if rng.random() < 1 / 8 else 0
    letters = np.rot90(np.asarray(stamp)[:, :ORIGINAL] / 255, turns)
    y, x = (int(rng.choice([0.02, 0.98, rng.random()]) * (ORIGINAL - side)) for side in letters.shape)
    place = np.s_[y : y + letters.shape[0], x : x + letters.shape[1]]
    picture, ink = resize(pixels, ORIGINAL) / pixels.max(), np.zeros((ORIGINAL, ORIGINAL))
    shade = float(rng.random() < 0.5 if 0.25 < picture[place].mean() < 0.75 else picture[place].mean() < 0.5)
    if rng.random() < 0.2:
        picture[place] = 1 - shade
    picture[place] += (shade - picture[place]) * letters
    ink[place] = letters
    return Planted(resize(picture * 4095, size), resize(ink * 255, size) > 50, text, language, turns)


def readable(pairs: Sequence[tuple[Planted, np.ndarray]], language: str) -> list[bool]:
    """Whether each planted text can be read in the square that goes with it."""
    with tempfile.TemporaryDirectory() as folder:
        pages = [Path(folder, f"{number}.png") for number in range(len(pairs))]
        for page, (planted, square) in zip(pages, pairs, strict=True):
            x, y, width, height = cv2.boundingRect(planted.ink.view(np.uint8))
            crop = to_8_bits(square)[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2]
            crop = np.rot90(crop, -planted.quarter_turns)
            crop = cv2.resize(crop, None, fx=48 / len(crop), fy=48 / len(crop), interpolation=cv2.INTER_CUBIC)
            cv2.imwrite(str(page), np.pad(255 - crop if crop.mean() > np.median(crop) else crop, 12, "median"))
        Path(folder, "pages.txt").write_text("\n".join(map(str, pages)))
        command = ["tesseract", f"{folder}/pages.txt", "-", "-l", language, "--psm", "7"]
        texts = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\f")
    return [_matches(planted.text, text) for (planted, _), text in zip(pairs, texts[: len(pairs)], strict=True)]


def _matches(planted: str, read: str) -> bool:
    planted, read = ("".join(filter(str.isalnum, text.upper())) for text in (planted, read))
    runs = SequenceMatcher(None, planted, read).get_matching_blocks()
    return sum(run.size for run in runs if run.size > 1) >= READ_LETTERS * len(planted)


def on_lungs(square: np.ndarray) -> tuple[bool, bool]:
    """Whether a patch has its middle on the lungs, and whether one touches them at all."""
    y, x = np.indices(square.shape) / len(square)
    lungs = np.any([np.hypot((x - a) / w, (y - b) / h) < 1 for a, b, w, h in LUNGS], axis=0)
    changed = cover_text(square) != square
    middles = cv2.connectedComponentsWithStats(changed.view(np.uint8))[3][1:].astype(int)
    return bool(lungs[middles[:, 1], middles[:, 0]].any()), bool(lungs[changed].any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--size", type=int, default=256, help="the cohort's image_size")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, files = np.random.default_rng(arguments.seed), sorted(arguments.images.iterdir())
    pictures = [decode(files[i].read_bytes()).pixels for i in rng.permutation(len(files))[: arguments.count]]
    for language, some in ("eng", pictures[: len(pictures) * 2 // 3]), ("kor", pictures[len(pictures) * 2 // 3 :]):
        planted = [plant(rng, pixels, arguments.size, language) for pixels in some]
        before = readable([(each, each.square) for each in planted], language)
        after = readable([(each, cover_text(each.square)) for each in planted], language)
        print(f"{language}: {len(planted)} planted, {sum(before)} readable before covering and {sum(after)} after")
    start = time.process_time()
    on, touching = np.sum([on_lungs(resize(pixels, arguments.size)) for pixels in pictures], axis=0)
    seconds = (time.process_time() - start) / len(pictures)
    print(f"{len(pictures)} as they are: {on} have a patch on a lung, and {touching} one that touches a lung")
    print(f"{1000 * seconds:.0f} ms a picture")


if __name__ == "__main__":
    main()
