import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.pixels import convert_color_space

from tests.workloads.cohort.radiograph.made import PICTURE, assert_reads_as, dicom, outcome, picture, words
from workloads.cohort.radiograph import reasons
from workloads.cohort.radiograph.read import decode

SIGNED = PICTURE.astype(np.int16) - 2048
GREY = picture(bits=8)
RGB = np.dstack([GREY] * 3)


def jpeg_lossless(array, bits=12):
    return imagecodecs.jpeg8_encode(array, lossless=True, bitspersample=bits)


def jpeg_2000(array, bits=12, box="j2k"):
    return imagecodecs.jpeg2k_encode(array, codecformat=box, reversible=True, bitspersample=bits)


LOSSLESS = {
    uid.JPEGLosslessSV1: jpeg_lossless,
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: jpeg_2000,
    uid.HTJ2KLossless: lambda array: imagecodecs.htj2k_encode(array, reversible=True),
}
each_codec = pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
    ],
)
def test_odd_sizes_read_exactly(syntax, bits):
    odd = picture(31, 23, bits)
    assert_reads_as(dicom(odd, syntax), odd)


def test_big_endian_reads_with_or_without_its_meta_group():
    data = dicom(PICTURE.astype(">u2"), uid.ExplicitVRBigEndian)
    assert_reads_as(data)
    assert_reads_as(data[data.index(b"\0\x08\0\x16UI") :])


def test_big_endian_bytes_sent_as_words_are_swapped_back():
    data = dicom(GREY.view("u2").byteswap().view("u1"), uid.ExplicitVRBigEndian)
    assert_reads_as(data.replace(b"\x7f\xe0\0\x10OB", b"\x7f\xe0\0\x10OW"), GREY)


@each_codec
@pytest.mark.parametrize("fragments", [1, 3])
def test_lossless_codecs_read_exactly(syntax, fragments):
    assert_reads_as(dicom(syntax=syntax, frame=LOSSLESS[syntax](PICTURE), fragments=fragments))


@each_codec
def test_a_codestream_is_known_by_content_when_mislabelled(syntax):
    assert_reads_as(dicom(syntax=uid.JPEGBaseline8Bit, frame=LOSSLESS[syntax](PICTURE)))


@pytest.mark.parametrize("label", [b"1.2.840.10008.1.2\0\0\0", b"1.2.840.10008.1.2.2\0", b"1.2.840.10008.1.2.5\0"])
def test_plain_pixels_are_known_by_content_when_mislabelled(label):
    assert_reads_as(dicom().replace(b"1.2.840.10008.1.2.1\0", label))


@each_codec
def test_half_a_codestream_is_cut_short(syntax):
    frame = LOSSLESS[syntax](PICTURE)
    data = dicom(syntax=syntax, frame=frame[: len(frame) // 2])
    assert outcome(data) == ("quarantined", reasons.CUT_SHORT)


@each_codec
def test_half_a_codestream_is_noticed_behind_an_end_marker(syntax):
    large = picture(96, 80)
    frame = LOSSLESS[syntax](large)
    assert outcome(dicom(large, syntax, frame[: len(frame) // 2] + b"\xff\xd9"))[0] == "quarantined"


def test_a_damaged_htj2k_block_gives_no_partial_picture():
    frame = LOSSLESS[uid.HTJ2KLossless](PICTURE)
    data = dicom(syntax=uid.HTJ2KLossless, frame=frame[:-8] + b"\xfe" * 6 + frame[-2:])
    assert outcome(data) == ("quarantined", reasons.BAD_PIXELS)


def test_a_jpeg_may_end_in_mid_grey():
    ending = PICTURE.copy()
    ending[-3:] = 2048
    assert_reads_as(dicom(syntax=uid.JPEGLosslessSV1, frame=jpeg_lossless(ending)), ending)


@each_codec
def test_a_codestream_of_another_size_is_refused(syntax):
    data = dicom(syntax=syntax, frame=LOSSLESS[syntax](picture(22, 30)))
    assert outcome(data) == ("quarantined", reasons.WRONG_SIZE)


@each_codec
def test_padding_after_a_codestream_is_ignored(syntax):
    assert_reads_as(dicom(syntax=syntax, frame=LOSSLESS[syntax](PICTURE) + bytes(3000)))


@pytest.mark.parametrize("spare", [bytes(2), b"junk", bytes(2 * 30), bytes(2 * 22), bytes(4096)], ids=len)
def test_padding_after_plain_pixels_is_ignored(spare):
    assert_reads_as(dicom(PixelData=PICTURE.tobytes() + spare, DataSetTrailingPadding=bytes(10)))


@pytest.mark.parametrize("size", [{"Columns": 21}, {"Columns": 18}, {"Columns": 23}, {"Rows": 20}])
def test_a_wrong_size_is_refused_even_where_the_spare_bytes_are_black(size):
    framed = PICTURE.copy()
    framed[-7:] = 0
    assert outcome(dicom(framed, **size)) == ("quarantined", reasons.WRONG_SIZE)


@pytest.mark.parametrize(
    "data",
    [
        dicom(SIGNED),
        dicom(SIGNED & 0xFFF),
        dicom(SIGNED << 4, HighBit=15),
        dicom(SIGNED, uid.JPEG2000Lossless, jpeg_2000(SIGNED, box="jp2")),
        dicom(SIGNED, uid.JPEG2000Lossless, jpeg_2000(SIGNED), BitsStored=16),
        dicom(SIGNED, uid.JPEG2000Lossless, jpeg_2000(SIGNED), PixelRepresentation=0),
        dicom(SIGNED, uid.JPEGLosslessSV1, jpeg_lossless(SIGNED.view("u2") & 0xFFF)),
        dicom(PICTURE | 0x9000),
        dicom(PICTURE << 2 | 0x8001, HighBit=13),
        dicom(HighBit=15),
        dicom(syntax=uid.JPEG2000, frame=jpeg_2000(PICTURE | 0x8000, 16)),
        dicom(syntax=uid.JPEGLosslessSV1, frame=jpeg_lossless(PICTURE), BitsAllocated=12),
        dicom(PICTURE.astype("u4") + 3_000_000_000),
        dicom(SIGNED.astype("i4")),
    ],
    ids=lambda data: "",
)
def test_sign_and_spare_bits_do_not_change_the_picture(data):
    assert_reads_as(data)


def test_a_range_beyond_16_bits_is_scaled_into_them():
    assert_reads_as(dicom(PICTURE.astype("u4") << 20), PICTURE * 16, tolerance=16)


def test_lossy_overshoot_stays_white():
    bright = np.minimum(PICTURE + 1500, 4095)
    frame = imagecodecs.jpeg2k_encode(bright, 70, codecformat="j2k", reversible=False, bitspersample=16)
    assert imagecodecs.jpeg2k_decode(frame).max() > 4095
    assert_reads_as(dicom(syntax=uid.JPEG2000, frame=frame), bright - 1500, tolerance=300)


def test_twelve_bit_lossy_jpeg_reads():
    frame = imagecodecs.jpeg8_encode(PICTURE, 98, bitspersample=12)
    assert_reads_as(dicom(syntax=uid.JPEGExtended12Bit, frame=frame), tolerance=8)


YBR = convert_color_space(RGB, "RGB", "YBR_FULL")
PAIRS = np.column_stack([GREY.reshape(-1, 2), np.full((GREY.size // 2, 2), 128, "u1")])
COLOUR_JPEG = imagecodecs.jpeg8_encode(RGB, 100, subsampling="420")


@pytest.mark.parametrize(
    "data",
    [
        dicom(RGB),
        dicom(RGB, PlanarConfiguration=1, PixelData=GREY.tobytes() * 3),
        dicom(RGB, uid.RLELossless, PlanarConfiguration=0),
        dicom(YBR, PhotometricInterpretation="YBR_FULL"),
        dicom(YBR, PhotometricInterpretation="YBR_FULL_422", PixelData=PAIRS.tobytes()),
        dicom(RGB, uid.JPEGBaseline8Bit, COLOUR_JPEG, PhotometricInterpretation="YBR_FULL_422"),
        dicom(RGB, uid.JPEGBaseline8Bit, COLOUR_JPEG),
        dicom(RGB, uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode(RGB, 100, outcolorspace="RGB")),
        dicom(RGB, uid.JPEGLosslessSV1, jpeg_lossless(RGB, 8)),
        dicom(RGB, uid.JPEGLSLossless, imagecodecs.jpegls_encode(RGB)),
        dicom(RGB, uid.JPEG2000Lossless, jpeg_2000(RGB, 8), PhotometricInterpretation="YBR_RCT"),
        dicom(RGB, uid.HTJ2KLossless, LOSSLESS[uid.HTJ2KLossless](RGB), PhotometricInterpretation="YBR_RCT"),
    ],
    ids=lambda data: "",
)
def test_grey_stored_as_colour_is_collapsed(data):
    assert_reads_as(data, GREY, tolerance=2)


def test_a_photograph_is_skipped_but_a_coloured_mark_is_not():
    photograph, marked = np.dstack([GREY, GREY // 2, GREY // 3]), RGB.copy()
    marked[5:8, 5:8] = 255, 0, 0
    assert outcome(dicom(photograph)) == ("skipped", reasons.COLOUR)
    assert decode(dicom(marked)).pixels[6, 6] == round(0.299 * 255)


def test_a_grey_palette_is_looked_up():
    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for colour in "Red", "Green", "Blue":
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = ("US", words(256, 0, 16))
        palette[f"{colour}PaletteColorLookupTableData"] = words(*range(65535, -1, -257))
    assert_reads_as(dicom(255 - GREY, **palette), GREY.astype(int) * 257)


def test_an_unknown_coding_says_so():
    data = dicom(syntax=uid.JPEGBaseline8Bit, frame=b"\0\0\x01\xb3 video")
    assert outcome(data) == ("quarantined", reasons.UNKNOWN_CODING)
