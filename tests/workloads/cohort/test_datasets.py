"""Each preset on made-up rows in its set's layout, and on real rows against pandas."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from workloads.cohort.assemble import assemble
from workloads.cohort.centre import Centre
from workloads.cohort.ledger import FileRecord, Picture
from workloads.cohort.radiograph import Header
from workloads.cohort.sheets import read_sheets
from workloads.cohort.split import SplitSettings
from workloads.cohort.store import Address
from workloads.storage import Entry

REAL = Path(__file__).parents[3] / "../shared/data/sheets"
FIVE = ["nodule", "consolidation", "interstitial_opacity", "pleural_effusion", "pneumothorax"]
CHEXPERT = "No Finding,Cardiomegaly,Lung Lesion,Edema,Consolidation,Pneumonia,Pneumothorax,Pleural Effusion"
real = pytest.mark.skipif(not REAL.exists(), reason="needs the real sheets")


def cases(folder, dataset, paths, findings=FIVE, side=1024, **centre):
    """By path, the cohort of stand-in images that name no patient."""
    header = Header("dicom" if ".d" in min(paths) else "png", side, side)
    records = [
        FileRecord(Entry(p, 1, 1), "kept", picture=Picture(p, header, Address("", 0))) for p in sorted(set(paths))
    ]
    sheets = read_sheets("set", Centre(dataset=dataset, path=folder, **centre), findings)
    assembly = assemble({"set": records}, {"set": sheets}, lambda *names: repr(names), {}, SplitSettings())
    return {case.image_id: case for case in assembly.cases}


def save(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())


def shown(case):
    return "".join({True: "1", False: "0", None: "?"}[label] for label in case.labels)


# The files; then by image its labels, its patient, its given split and its lesions. None is left out.
MADE_UP = {
    "nih": (
        {
            "Data_Entry_2017.csv": "Image Index,Finding Labels,Patient ID,\n"
            "1_0.png,Mass|Hernia,1,\n2_0.png,No Finding,2,",
            "BBox_List_2017.csv": "Image Index,Finding Label,Bbox [x,y,w,h],,,\n"
            "1_0.png,Mass,500,500,90,90\n9_0.png,Mass,1,1,1,1",
            "train_val_list.txt": "1_0.png",
            "test_list.txt": "2_0.png",
        },
        {"images_001/images/1_0.png": ("10000", 1, "train", 1), "images_002/images/2_0.png": ("00000", 2, "test", 0)},
    ),
    "chexpert": (
        {
            "train.csv": f"Path,Frontal/Lateral,{CHEXPERT}\nC/train/patient1/study1/v.jpg,Frontal,,,1.0,-1.0,0.0,,,\n"
            "C/train/patient1/study2/v.jpg,Frontal,1.0,,,,,,,\nC/train/patient1/study2/l.jpg,Lateral,1.0,,,,,,,",
            "valid.csv": f"Path,Frontal/Lateral,{CHEXPERT}\nC/valid/patient2/study1/v.jpg,Frontal,0,0,0,0,0,1,0,1",
        },
        {
            "train/patient1/study1/v.jpg": ("10?00", 1, "train", 0),
            "train/patient1/study2/v.jpg": ("00000", 1, "train", 0),
            "train/patient1/study2/l.jpg": None,
            "valid/patient2/study1/v.jpg": ("01010", 2, "test", 0),
        },
    ),
    "mimic-cxr-jpg": (
        {
            "mimic-cxr-2.0.0-chexpert.csv.gz": f"subject_id,study_id,{CHEXPERT}\n1,51,,,,,,,1.0,-1.0\n2,52,1.0,,,,,,,",
            "mimic-cxr-2.0.0-metadata.csv.gz": "dicom_id,subject_id,study_id,ViewPosition\n"
            "a,1,51,PA\nb,1,51,\nc,2,52,AP\nd,2,53,AP",
            "mimic-cxr-2.0.0-split.csv.gz": "dicom_id,study_id,subject_id,split\n"
            "a,51,1,validate\nb,51,1,validate\nc,52,2,test",
        },
        {
            "p1/s51/a.jpg": ("000?1", 1, "validation", 0),
            "p1/s51/b.jpg": None,
            "p2/s52/c.jpg": ("00000", 2, "test", 0),
            "p2/s53/d.jpg": None,
        },
    ),
    "padchest": (
        {
            "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz": ",ImageID,PatientID,Projection,Labels\n"
            "0,a.png,1,PA,\"['normal', ' pulmonary mass', 'pseudonodule']\"\n1,b.png,1,AP_horizontal,['unchanged']\n"
            "2,c.png,2,COSTAL,['normal']\n3,d.png,3,PA,"
        },
        {
            "0/a.png": ("10000", 1, None, 0),
            "0/b.png": ("?????", 1, None, 0),
            "1/c.png": None,
            "1/d.png": ("?????", 2, None, 0),
        },
    ),
    "vinbigdata": (
        {
            "train.csv": "image_id,class_name,class_id,rad_id,x_min,y_min,x_max,y_max\na,ILD,5,R1,500,500,600,600\n"
            "a,ILD,5,R2,510,500,610,600\na,Aortic enlargement,0,R3,1,1,9,9\n"
            "a,Atelectasis,1,R3,1,1,9,9\nb,No finding,14,R1,,,,"
        },
        {"a.dicom": ("00100", 1, None, 1), "b.dicom": ("00000", 2, None, 0)},
    ),
    "siim-pneumothorax": (
        {"train-rle.csv": "ImageId, EncodedPixels\n1.1, 600000 9 1015 9\n1.1, 9000 5 1019 5\n1.2, -1"},
        {"s/t/1.1.dcm": ("????1", 1, None, 2), "u/v/1.2.dcm": ("????0", 2, None, 0)},
    ),
    "rsna-pneumonia": (
        {
            "stage_2_train_labels.csv": "patientId,x,y,width,height,Target\n"
            "a,600,500,90,90,1\na,200,500,90,90,1\nb,,,,,0"
        },
        {"a.dcm": ("?1???", 1, None, 2), "b.dcm": ("?0???", 2, None, 0)},
    ),
    "open-i": (
        {
            "indiana_reports.csv": "uid,MeSH,Problems,image,findings\n"
            '1,Nodule/lung,"Nodule;Lung Diseases, Interstitial",Xray,Text.\n'
            "2,No Indexing,No Indexing,Xray,",
            "indiana_projections.csv": "uid,filename,projection\n"
            "1,a.dcm.png,Frontal\n1,b.dcm.png,Lateral\n2,c.dcm.png,Frontal",
        },
        {"n/a.dcm.png": ("10100", 1, None, 0), "n/b.dcm.png": None, "n/c.dcm.png": ("?????", 2, None, 0)},
    ),
}


@pytest.mark.parametrize("dataset", MADE_UP)
def test_a_preset_reads_its_sets_layout(tmp_path, dataset):
    files, expected = MADE_UP[dataset]
    save(tmp_path, files)
    centre = Centre(dataset=dataset, path=tmp_path)
    assert Centre.model_validate_json(centre.model_dump_json()) == centre
    got, patients = cases(tmp_path, dataset, expected), {}
    assert got.keys() == {path for path in expected if expected[path]}
    for path, case in got.items():
        labels, patient, split, lesions = expected[path]
        assert (shown(case), patients.setdefault(case.patient, len(patients) + 1)) == (labels, patient)
        assert (case.split, len(case.lesions)) == (split or case.split, lesions)


def test_a_sets_own_labels_are_findings_and_the_users_settings_come_first(tmp_path):
    save(tmp_path, MADE_UP["nih"][0])
    got = cases(tmp_path, "nih", ["1_0.png"], ["nodule", "mass", "hernia", "pleural thickening", "fracture"])
    assert shown(got["1_0.png"]) == "0110?"
    save(tmp_path, MADE_UP["chexpert"][0])
    got = cases(tmp_path, "chexpert", [path := "train/patient1/study1/v.jpg"], labels={"blank": "unknown"})
    assert shown(got[path]) == "1????"


def test_a_preset_is_sent_as_written_and_a_wrong_name_is_corrected(tmp_path):
    written = {"dataset": "nih", "path": str(tmp_path)}
    assert Centre(**written).model_dump(mode="json", exclude_unset=True) == written
    with pytest.raises(ValidationError, match="Did you mean 'chexpert'"):
        Centre(dataset="CheXpert2", path=tmp_path)


def real_rows(folder, prefix, name):
    return pd.read_csv(shutil.copy(REAL / f"{prefix}_{name}", folder / name), skipinitialspace=True)


def boxes(case, finding, side=1024):
    return sorted(
        [n.left * side, n.top * side, n.right * side, n.bottom * side] for n in case.lesions if n.finding == finding
    )


def positives(got, place):
    return {path for path, case in got.items() if case.labels[place]}


def patients(got):
    return len({case.patient for case in got.values()})


@real
def test_nih_agrees_with_pandas(tmp_path):
    rows = real_rows(tmp_path, "nih", name := "Data_Entry_2017_v2020.csv").set_index("Image Index")
    drawn = real_rows(tmp_path, "nih", "BBox_List_2017.csv").iloc[:, :6]
    drawn.columns = ["image", "finding", "x", "y", "w", "h"]
    for image, own in drawn[~drawn.image.isin(rows.index)].groupby("image"):  # the two samples hardly overlap
        rows.loc[image] = rows.iloc[0].to_dict() | {
            "Finding Labels": "|".join(own.finding),
            "Patient ID": int(image[:8]),
        }
    rows.to_csv(tmp_path / name)
    got = cases(tmp_path, "nih", rows.index, ["nodule", "pleural_effusion", "atelectasis"])
    assert (len(got), patients(got)) == (len(rows), rows["Patient ID"].nunique())
    for place, words in enumerate(["Nodule|Mass", "Effusion", "Atelectasis"]):
        assert positives(got, place) == set(rows.index[rows["Finding Labels"].str.contains(words)])
    for image, own in drawn.eval("w = x + w\nh = y + h").groupby("image"):
        np.testing.assert_allclose(
            boxes(got[image], "atelectasis"), sorted(own.iloc[:, 2:].clip(0, 1024).values.tolist())
        )


@real
def test_chexpert_agrees_with_pandas(tmp_path):
    rows = real_rows(tmp_path, "chexpert", "train.csv")
    rows.index = rows.Path.str.partition("/")[2]
    got, rows = cases(tmp_path, "chexpert", rows.index), rows[rows["Frontal/Lateral"] == "Frontal"]
    assert (set(got), patients(got)) == (set(rows.index), rows.Path.str.split("/").str[2].nunique())
    groups = ["Lung Lesion"], ["Consolidation", "Pneumonia"], ["Edema"], ["Pleural Effusion"], ["Pneumothorax"]
    for place, columns in enumerate(groups):
        present, uncertain = ((rows[columns] == value).any(axis=1) for value in (1, -1))
        assert positives(got, place) == set(rows.index[present])
        assert {path for path in got if got[path].labels[place] is None} == set(rows.index[uncertain & ~present])


@real
def test_rsna_agrees_with_pandas(tmp_path):
    rows = real_rows(tmp_path, "rsna", "stage_2_train_labels.csv").assign(path=lambda r: r.patientId + ".dcm")
    got = cases(tmp_path, "rsna-pneumonia", rows.path)
    assert len(got) == patients(got) == rows.patientId.nunique()
    assert positives(got, 1) == set(rows.path[rows.Target == 1])
    for path, own in rows.eval("width = x + width\nheight = y + height").groupby("path"):
        assert boxes(got[path], "consolidation") == sorted(own.dropna().iloc[:, 1:5].values.tolist())


@real
def test_siim_agrees_with_pandas(tmp_path):
    rows = real_rows(tmp_path, "siim", "train-rle.csv").assign(path=lambda r: r.ImageId + ".dcm")
    got = cases(tmp_path, "siim-pneumothorax", rows.path)
    assert len(got) == patients(got) == rows.ImageId.nunique()
    drawn = rows[rows.EncodedPixels != "-1"]
    assert positives(got, 4) == set(drawn.path)
    for path, own in drawn.groupby("path"):
        expected = []
        for runs in own.EncodedPixels.str.split():
            x, y = np.divmod(np.flatnonzero(np.repeat(np.arange(len(runs)) % 2, list(map(int, runs)))), 1024)
            expected.append([x.min(), y.min(), x.max() + 1, y.max() + 1])
        assert boxes(got[path], "pneumothorax") == sorted(expected)


@real
@pytest.mark.parametrize("rule", ["majority", "any", "all"])
def test_vinbigdata_agrees_with_pandas(tmp_path, rule):
    rows = real_rows(tmp_path, "vinbigdata", "train.csv").assign(path=lambda r: r.image_id + ".dicom")
    findings = sorted(set(rows.class_name) - {"No finding"})
    got = cases(tmp_path, "vinbigdata", rows.path, findings, side=4096, readers=rule)
    assert len(got) == patients(got) == rows.image_id.nunique()
    readers = rows.groupby("path").rad_id.nunique()
    for place, finding in enumerate(findings):
        drawn = rows[rows.class_name == finding]
        share = drawn.groupby("path").rad_id.nunique() / readers
        assert positives(got, place) == set(
            share.index[{"majority": share > 0.5, "any": share > 0, "all": share == 1}[rule]]
        )
        for path, own in drawn[drawn.path.isin(positives(got, place))].groupby("path"):
            merged, corners = np.array(boxes(got[path], finding, 4096)), own.iloc[:, 4:8].drop_duplicates()
            assert own.drop_duplicates().rad_id.value_counts().max() <= len(merged) <= len(own)
            assert ((corners.min().values <= merged) & (merged <= corners.max().values)).all()
            if len(merged) == 1:
                np.testing.assert_allclose(merged[0], own.iloc[:, 4:8].mean())
