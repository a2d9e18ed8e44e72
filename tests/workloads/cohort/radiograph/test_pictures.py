from io import BytesIO

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.workloads.cohort.radiograph.made import PICTURE, assert_reads_as, outcome, picture
from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.read import decode

GREY = picture(bits=8)


def saved(image, kind="PNG", **options):
    file = BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_kind_of_png_gives_the_same_grey(mode):
    assert_reads_as(saved(Image.fromarray(GREY).convert(mode)), GREY)


@pytest.mark.parametrize("array", [PICTURE, np.dstack([PICTURE] * 3)])
def test_a_16_bit_png_keeps_its_depth(array):
    assert_reads_as(imagecodecs.png_encode(array))


def test_transparent_pixels_are_black():
    rgba, expected = np.dstack([GREY] * 3 + [np.full_like(GREY, 255)]), GREY.copy()
    rgba[:5], expected[:5] = (255, 0, 0, 0), 0
    assert_reads_as(imagecodecs.png_encode(rgba), expected)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_reads_despite_a_trailer(mode, progressive):
    data = saved(Image.fromarray(GREY).convert(mode), "JPEG", quality=100, progressive=progressive)
    assert_reads_as(data + b"trailer" * 500, GREY, tolerance=2)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_stands_as_a_viewer_shows_it(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(GREY), kind, quality=100, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(BytesIO(data))))
    assert_reads_as(data, shown - shown.min())
    header = decode(data).header
    assert (header.format, header.rows, header.columns) == (kind.lower(), *shown.shape)


def test_a_thumbnail_does_not_stand_in_for_a_missing_end():
    thumbnail = saved(Image.fromarray(GREY[::4, ::4]), "JPEG")
    data = saved(Image.fromarray(GREY), "JPEG", comment=thumbnail)
    assert decode(data).pixels.shape == GREY.shape
    assert outcome(data[:-20]) == ("quarantined", reasons.CUT_SHORT)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_photograph_is_skipped(kind):
    data = saved(Image.fromarray(np.dstack([GREY, GREY // 2, GREY // 3])), kind)
    assert outcome(data) == ("skipped", reasons.COLOUR)


@pytest.mark.parametrize("kind", ["TIFF", "BMP", "GIF", "WEBP", "PPM", "JPEG2000"])
def test_other_image_formats_say_so(kind):
    assert outcome(saved(Image.fromarray(GREY), kind)) == ("quarantined", reasons.OTHER_FORMAT)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_an_even_colour_cast_is_taken_off_but_a_heat_map_is_skipped(kind):
    tinted = (GREY[..., None] * [0.75, 0.9, 1]).astype(np.uint8)
    assert np.corrcoef(decode(saved(Image.fromarray(tinted), kind)).pixels.ravel(), GREY.ravel())[0, 1] > 0.99
    tinted[: len(tinted) // 2, :, 0] = 255
    assert outcome(saved(Image.fromarray(tinted), kind)) == ("skipped", reasons.COLOUR)
