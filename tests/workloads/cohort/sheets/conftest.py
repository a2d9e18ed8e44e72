import openpyxl
import pytest

from workloads.cohort.centre import Centre
from workloads.cohort.sheets import SourceImage, read_sheets
from workloads.errors import InputError


class Desk:
    """Saves sheets to a folder, and reads them for a study of nodule and effusion."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, content, name):
        """Text, bytes, or a workbook given as rows by tab."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            book = openpyxl.Workbook()
            book.remove(book.active)
            for title, rows in content.items():
                tab = book.create_sheet(title)
                for row in rows:
                    tab.append(row)
            content = book
        if isinstance(content, openpyxl.Workbook):
            content.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def read(self, labels, lesions=None, *, sheet=None, lesion_sheet=None, lesion_file="lesions.csv", **centre):
        centre["labels"] = {"file": self.save(labels, "labels.csv"), **(sheet or {})}
        if lesions is not None:
            centre["lesions"] = {"file": self.save(lesions, lesion_file), **(lesion_sheet or {})}
        return read_sheets("AMC", Centre(images="images", **centre), ["nodule", "effusion"])

    def match(self, *sheets, images=("a.dcm", "b.dcm", "c.dcm"), **settings):
        files = [
            SourceImage(image, rows=2000, columns=1000, spacing=(0.1, 0.2)) if isinstance(image, str) else image
            for image in images
        ]
        return self.read(*sheets, **settings).match(files)

    def labels(self, *sheets, **settings):
        return {path: said.labels for path, said in self.match(*sheets, **settings).annotations.items()}

    def error(self, *sheets, **settings):
        """The message. What it leaves for the private folder is then in `cells`."""
        with pytest.raises(InputError) as raised:
            self.match(*sheets, **settings)
        self.cells = [(problem.rows, problem.detail) for _, problem in getattr(raised.value, "cells", ())]
        return str(raised.value).replace(str(self.folder), "")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("sheets"))
