"""Small DICOM files, made for the test at hand."""

import warnings
from io import BytesIO

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from workloads.cohort.radiograph import Rejected
from workloads.cohort.radiograph.read import decode


def picture(rows=30, columns=22, bits=12):
    """Smooth, with no symmetry, and spanning 0 to the top of `bits`."""
    y, x = np.mgrid[:rows, :columns]
    wave = np.sin(x / 4) + np.cos(y / 5) + x * y / (rows * columns)
    return np.rint((wave - wave.min()) / np.ptp(wave) * (2**bits - 1)).astype("u1" if bits <= 8 else "u2")


PICTURE = picture()


def dataset(**attributes):
    """None leaves an attribute out, and (VR, bytes) is written as it is, however wrong."""
    made = pydicom.Dataset()
    for name, value in attributes.items():
        tag = Tag(name.removeprefix("x"))
        if isinstance(value, tuple):
            raw = value[1] + b" " * (len(value[1]) % 2)
            made[tag] = RawDataElement(tag, value[0], len(raw), raw, 0, False, True)
        elif value is not None:
            made.add_new(tag, dictionary_VR(tag)[:2], value)  # the first of "US or SS"
    # pydicom would otherwise parse the raw values on writing, and refuse them.
    made.set_original_encoding(False, True, made._character_set)
    return made


def words(*values):
    return np.array(values).astype("<u2").tobytes()


def table(entries, first=0, bits=16, vr="OW", data=None):
    descriptor = words(len(entries), first, bits)
    return [dataset(LUTDescriptor=("US", descriptor), LUTData=(vr, data or words(*entries)))]


def dicom(array=PICTURE, syntax=uid.ExplicitVRLittleEndian, frame=None, fragments=1, **attributes):
    bits = attributes.get("BitsStored", 12 if array.itemsize == 2 else 8 * array.itemsize)
    usual = {
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        "SOPInstanceUID": "2.25.7",
        "Modality": "CR",
        "PatientID": "0012",
        "Rows": array.shape[0],
        "Columns": array.shape[1],
        "SamplesPerPixel": 3 if array.ndim == 3 else 1,
        "PhotometricInterpretation": "RGB" if array.ndim == 3 else "MONOCHROME2",
        "BitsAllocated": 8 * array.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(array.dtype.kind == "i"),
        "PixelData": encapsulate([bytes(frame)], fragments) if frame else array.tobytes(),
    }
    with warnings.catch_warnings(action="ignore"):
        made = dataset(**usual | attributes)
        made.file_meta = pydicom.FileMetaDataset()
        made.file_meta.TransferSyntaxUID = syntax
        if syntax == uid.RLELossless and frame is None:
            made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            made.compress(syntax)
        if syntax == uid.ExplicitVRBigEndian:
            made.set_original_encoding(False, False)
        file = BytesIO()
        pydicom.dcmwrite(file, made, enforce_file_format=True)
    return file.getvalue()


def assert_reads_as(data, expected=PICTURE, tolerance=0, polarity=None):
    pixels = decode(data, polarity).pixels
    assert pixels.dtype == np.uint16
    np.testing.assert_allclose(pixels.astype(int), expected, rtol=0, atol=tolerance)


def outcome(data):
    with pytest.raises(Rejected) as caught:
        decode(data)
    return caught.value.status, caught.value.reason
