"""Tiny hospital exports whose every identifier holds a marker, and an ingest that needs no Ray."""

import csv
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import yaml
from pydicom import Dataset, FileMetaDataset, uid

from orchestrator.ingest.run import ingest
from orchestrator.study import load_study
from workloads.cohort.decode import decode_group, divide
from workloads.phantom.cohort import plan_exams
from workloads.phantom.exposure import expose

FINDINGS = ("nodule", "effusion")
TINY_NETWORK = ("model.backbone=test_resnet", "model.weights=none")  # `cxr check` builds the network
MARKERS = ("QQSECRET", "19330405", "1.2.826.0.1.3680043.99", "김비밀")


@cache
def chest(rows=48, columns=40):
    """From 0 to 1."""
    return cv2.resize(expose(plan_exams(20, 0)[0], 0, 128)[0], (columns, rows), interpolation=cv2.INTER_AREA)


def picture(number):
    """A small chest, which passes the picture check, with noise of its own."""
    noise = np.random.default_rng(number).integers(0, 4096, (48, 40), np.uint16)
    pixels = (3500 * chest()).astype(np.uint16) + noise // 8
    pixels[0, 0] = noise[0, 0]  # its accession number
    return pixels


def write_dicom(file, pixels, patient, **tags):
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.SpecificCharacterSet = "ISO_IR 192"
    data.SOPClassUID, data.Modality = uid.DigitalXRayImageStorageForPresentation, "DX"
    data.SOPInstanceUID = uid.generate_uid("1.2.826.0.1.3680043.99.")
    data.PatientID, data.PatientName = patient, "QQSECRET^김비밀"
    data.PatientBirthDate = data.StudyDate = "19330405"
    data.AccessionNumber, data.InstitutionName = f"QQSECRET{pixels[0, 0]}", "QQSECRET General"
    data.Manufacturer, data.ViewPosition = "GE Healthcare", "PA"
    data.private_block(0x0009, "QQSECRET", create=True).add_new(1, "LO", "QQSECRET")
    data.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
    data.update(tags)
    data.save_as(file, enforce_file_format=True)


@dataclass
class Hospital:
    folder: Path
    rows: dict[str, dict] = field(default_factory=dict)

    @property
    def images(self):
        return self.folder / "QQSECRET-export"

    def add(self, number, name=None, pixels=None, patient_id=None, tags=None, **row):
        """Image `number`, of a patient of its own. Every third has a nodule and every fifth an effusion."""
        name = name or f"QQSECRET-{number:04}.dcm"
        file = self.images / name
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = picture(number) if pixels is None else pixels
        if file.suffix == ".png":
            cv2.imwrite(str(file), pixels)
        else:
            write_dicom(file, pixels, f"QQSECRET-P{number}" if patient_id is None else patient_id, **tags or {})
        self.rows[name] = {"nodule": int(number % 3 == 0), "effusion": int(number % 5 == 0)} | row
        return file

    def add_many(self, numbers):
        return [self.add(number) for number in numbers]

    def write_sheet(self, file):
        headings = ["image", *{key: None for row in self.rows.values() for key in row}]
        with file.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, headings)
            writer.writeheader()
            writer.writerows({"image": name} | row for name, row in self.rows.items())


@dataclass
class Site:
    """A folder with a study file and its hospitals."""

    folder: Path
    hospitals: dict[str, Hospital] = field(default_factory=dict)

    def __getitem__(self, name):
        return self.hospitals.setdefault(name, Hospital(self.folder / f"hospital{len(self.hospitals)}"))

    @property
    def storage(self):
        return self.folder / "runs"

    def write(self):
        centres = {}
        for name, hospital in self.hospitals.items():
            hospital.write_sheet(hospital.folder / "labels.csv")
            centres[name] = {"images": str(hospital.images), "labels": str(hospital.folder / "labels.csv")}
            if any(".png" in file and not row.get("patient") for file, row in hospital.rows.items()):
                centres[name]["one_image_per_patient"] = True
        study = {"findings": list(FINDINGS), "centres": centres, "model": {"image_size": 32}}
        (self.folder / "study.yaml").write_text(yaml.safe_dump(study))
        return self.folder / "study.yaml"

    def study(self, *overrides):
        return load_study(self.write(), overrides)

    def ingest(self, *overrides):
        return ingest(self.study(*overrides), decode_here)


def decode_here(work):
    for group in divide(work, 1):
        yield group.ledger.centre, {record.file.path: record.status for record in decode_group(group)}


def table(done, name="files.csv"):
    return list(csv.DictReader((done.tables / name).read_bytes().decode("utf-8-sig").splitlines()))


def by_path(done):
    return {row["path"]: row for row in table(done)}


def splits(done):
    return {case.image_id: case.split for case in done.cohort.cases}
