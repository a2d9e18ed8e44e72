"""Drawings as tools save them. The image has 2000 rows and 1000 columns, and most are drawn on a half-size copy."""

import base64
import io
import json
import zipfile

import cv2
import nibabel
import numpy as np
import pytest
from PIL import Image

from workloads.cohort.centre import Centre
from workloads.cohort.sheets import SourceImage, read_sheets
from workloads.errors import InputError

LABELS = "image,nodule,effusion\na.dcm,1,1\nb.dcm,0,0\n"
BOX = [200, 600, 600, 800]
UPRIGHT = [300, 500, 500, 900]  # BOX after a quarter turn
IMAGES = [SourceImage(f"x/{name}.dcm", f"1.2.{n}", rows=2000, columns=1000) for n, name in enumerate("ab")]


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files)).partition("/")[0]


def match(folder, files, images=IMAGES, **sheet):
    centre = Centre(images="x", labels=save(folder, {"l.csv": LABELS}), lesions={"file": save(folder, files), **sheet})
    return read_sheets("AMC", centre, ["nodule", "effusion"]).match(images)


def boxes(*arguments, finding="nodule", **sheet):
    lesions = match(*arguments, **sheet).annotations["x/a.dcm"].lesions
    return [[n.left * 1000, n.top * 2000, n.right * 1000, n.bottom * 2000] for n in lesions if n.finding == finding]


def error(*arguments, **sheet):
    with pytest.raises(InputError) as raised:
        match(*arguments, **sheet)
    return str(raised.value)


def mask(value=1):
    pixels = np.zeros((1000, 500), np.uint8)
    pixels[300:400, 100:300] = value
    return pixels


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def nifti(values, *axes):
    return nibabel.Nifti1Image(values, np.column_stack([*([*axis, 0] for axis in axes), [0, 0, 0, 1]])).to_bytes()


def cvat(drawn):
    images = f'<image name="a.png" width="500" height="1000">{drawn}</image><image name="b.png"/>'
    return {"annotations.xml": f"\ufeff<annotations><version>1.1</version>{images}</annotations>"}


def voc(drawn):
    size = "<size><width>500</width><height>1000</height></size>"
    return {
        "voc/Annotations/a.xml": f"<annotation><filename>a.png</filename>{size}<object><name>nodule</name>{drawn}"
        "</object></annotation>",
        "voc/Annotations/b.xml": "<annotation><filename>b.png</filename></annotation>",
        "voc/ImageSets/Main/default.txt": "a\nb\n",
    }


def labelme(kind, points, **more):
    drawn = {"label": "nodule", "shape_type": kind, "points": points, **more}
    file = {"shapes": [drawn], "imagePath": "..\\pngs\\a.png", "imageWidth": 500, "imageHeight": 1000}
    return {"me/a.json": file, "me/b.json": {"shapes": [], "imagePath": "b.png"}, "me/a.png": png(mask())}


def studio(kind, **value):
    result = {"id": "r", "original_width": 500, "original_height": 1000, "value": {kind: ["nodule"], **value}}
    skipped = {"was_cancelled": True, "completed_by": 2, "result": []}
    readings = {"a": [{"completed_by": 1, "result": [result]}, skipped], "b": [{"result": []}]}
    tasks = [
        {"data": {"image": f"/data/upload/1/5e0c71aa-{name}.png"}, "annotations": own, "predictions": [7]}
        for name, own in readings.items()
    ]
    return {"tasks.json": tasks}


def brush(pixels):
    """Label Studio's bit stream, with every run written as a repeated value of 16-bit length."""
    values = np.repeat(pixels.ravel(), 4)
    starts = sorted({*range(0, len(values), 2**16), *(np.flatnonzero(np.diff(values)) + 1)})
    runs = (
        f"111{end - start - 1:016b}{values[start]:08b}"
        for start, end in zip(starts, [*starts[1:], len(values)], strict=True)
    )
    bits = f"{len(values):032b}00111" + "0010001101111111" + "".join(runs)
    return np.packbits(np.array(list(bits), np.uint8)).tolist()


def mdai(mode, **data):
    labels = [{"id": "n", "name": "Nodule", "annotationMode": mode}, {"id": "ok", "name": "Normal"}]
    marks = [{"SOPInstanceUID": "1.2.0", "labelId": "n", "data": data}, {"SOPInstanceUID": "1.2.1", "labelId": "ok"}]
    return {"project.json": {"labelGroups": [{"labels": labels}], "datasets": [{"annotations": marks}]}}


def coco(**drawn):
    images = [{"id": n, "file_name": f"{name}.png", "width": 500, "height": 1000} for n, name in enumerate("ab")]
    marks = [{"image_id": 0, "category_id": 1, **drawn}]
    return {"c.json": {"images": images, "categories": [{"id": 1, "name": "nodule"}], "annotations": marks}}


CORNERS = 'xtl="100" ytl="300" xbr="300" ybr="400"'
BNDBOX = "<bndbox><xmin>100</xmin><ymin>300</ymin><xmax>300.0</xmax><ymax>400</ymax></bndbox>"
TURN = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
EXPORTS = {
    "coco": (coco(bbox=[100, 300, 200, 100]), BOX),
    "coco turned": (coco(bbox=[100, 300, 200, 100], attributes={"rotation": 90}), UPRIGHT),
    "cvat box": (cvat(f'<box label="nodule" {CORNERS}><attribute name="x">1</attribute></box>'), BOX),
    "cvat turned": (cvat(f'<box label="nodule" {CORNERS} rotation="270"/>'), UPRIGHT),
    "cvat ellipse": (cvat('<ellipse label="nodule" cx="200" cy="350" rx="100" ry="50"/>'), BOX),
    "cvat polygon": (cvat('<polygon label="nodule" points="100,300;300,300;200.0,400"/>'), BOX),
    "cvat mask": (cvat('<mask label="nodule" rle="200, 20000" left="100" top="299" width="200" height="101"/>'), BOX),
    "voc": (voc(BNDBOX), BOX),
    "voc turned": (voc(BNDBOX + TURN), UPRIGHT),
    "yolo": (
        {
            "y/labels/a.txt": "1 .4 .35 .4 .1\r\n",
            "y/labels/b.txt": "",
            "y/classes.txt": "x\r\nnodule\r\n",
            "y/notes.json": {},
        },
        BOX,
    ),
    "yolo polygon": (
        {
            "y/train/labels/a.txt": "0 .2 .3 .6 .3 .6 .4 .2 .4",
            "y/valid/labels/b.txt": "\n",
            "y/data.yaml": "names: {0: nodule}",
            "y/README.roboflow.txt": "Made",
        },
        BOX,
    ),
    "labelme": (labelme("rectangle", [[300, 300], [100, 400]]), BOX),
    "labelme circle": (labelme("circle", [[200, 350], [230, 390]]), [300, 600, 500, 800]),
    "labelme mask": (
        labelme("mask", [[100, 300], [299, 399]], mask=base64.b64encode(png(mask()[300:400, 100:300])).decode()),
        BOX,
    ),
    "label studio": (studio("rectanglelabels", x=20, y=30, width=40, height=10, rotation=0), BOX),
    "label studio turned": (studio("rectanglelabels", x=50, y=25, width=40, height=10, rotation=90), UPRIGHT),
    "label studio ellipse": (studio("ellipselabels", x=40, y=35, radiusX=20, radiusY=5, rotation=90), UPRIGHT),
    "label studio polygon": (studio("polygonlabels", points=[[20, 30], [60, 30], [40, 40]]), BOX),
    "label studio point": (studio("keypointlabels", x=20, y=30, width=0.2), [200, 600, 200, 600]),
    "label studio brush": (studio("brushlabels", rle=brush(mask(255))), BOX),
    "md.ai": (mdai("bbox", x=200, y=600, width=400, height=200), BOX),
    "md.ai freeform": (mdai("freeform", vertices=[[200, 600], [600, 600], [400, 800]]), BOX),
}
each_export = pytest.mark.parametrize(("files", "box"), EXPORTS.values(), ids=EXPORTS)


@each_export
def test_a_drawing_lands_where_it_was_drawn_from_a_folder_or_a_zip(tmp_path, files, box):
    assert boxes(tmp_path, files) == [pytest.approx(box, abs=0.5)]
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in files:
            archive.write(tmp_path / name, name)
    assert boxes(tmp_path, {"export.zip": packed.getvalue()}) == [pytest.approx(box, abs=0.5)]


@each_export
def test_an_export_serves_as_labels(tmp_path, files, box):
    sheets = read_sheets("AMC", Centre(images="x", labels=save(tmp_path, files)), ["nodule"])
    assert [said.labels for said in sheets.match(IMAGES).annotations.values()] == [(True,), (False,)]


def test_a_turned_box_keeps_its_outline(tmp_path):
    files = cvat(f'<box label="nodule" {CORNERS} rotation="30"/>')
    [lesion] = match(tmp_path, files).annotations["x/a.dcm"].lesions
    expected = cv2.fillPoly(mask(0), [np.rint(cv2.boxPoints(((200, 350), (200, 100), 30))).astype(np.int32)], 1)
    got, expected = lesion.mask(500), cv2.resize(expected, (500, 500)) > 0
    assert (got & expected).sum() / (got | expected).sum() > 0.93


@pytest.mark.parametrize(
    ("rows", "sheet"),
    [
        ("x,y,w,h\na,nodule,100,300,200,100", {"drawn_on": {"width": 500, "height": 1000}}),
        ("x,y,w,h\na,nodule,160,180,320,60", {"drawn_on": {"width": 800, "height": 600}}),
        ("x,y,w,h\na,nodule,20,30,40,10", {"units": "percent"}),
        ("x,y,w,h\na,nodule,20%,30%,40%,10%", {}),
        ("x_center,y_center,w,h\na,nodule,.4,.35,.4,.1", {"units": "shares"}),
        ("x,y,w,h,image_width,image_height\na,nodule,100,300,200,100,500,1000", {}),
        ("x,y,w,h,rotation\na,nodule,300,500,200,400,90", {}),
        ("width,height,xmin,ymin,xmax,ymax\na,nodule,100,100,20,30,60,40", {}),
        ("width,height,xmin,ymin,xmax,ymax\na,nodule,400,200,200,600,600,800", {}),
    ],
)
def test_a_tables_boxes_are_scaled_from_the_size_that_is_stated(tmp_path, rows, sheet):
    assert boxes(tmp_path, {"b.csv": f"image,finding,{rows}"}, **sheet) == [pytest.approx(BOX)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a,20.5,30,40,10"], "top left corner"),
        ([f"a,{200 + 20 * n},300,40,40" for n in range(8)], "top left corner"),
        ([f"a,{700 + 100 * n},300,40,40" for n in range(9)], "6 of 9 lesions fall outside"),
        (["a,700,300,40,40", *(f"z{n},700,300,40,40" for n in range(3))], "3 of 4 lesions fit no file"),
    ],
)
def test_lesions_that_are_mostly_wrong_stop_the_job(tmp_path, rows, cause):
    assert cause in error(tmp_path, {"b.csv": "\n".join(["image,x,y,w,h", *rows])}, finding="nodule")


def test_lesions_of_images_that_are_known_to_be_elsewhere_do_not(tmp_path):
    files = {"b.csv": "image,finding,x,y\na,nodule,200,600\nb.png,nodule,200,600"}
    assert len(boxes(tmp_path, files, IMAGES[:1])) == 1
    assert len(boxes(tmp_path, {"b.csv": files["b.csv"].replace("b.png", "z")}, more_images=True)) == 1


def test_a_study_of_one_finding_needs_no_column_for_it_unless_another_could_be_that(tmp_path):
    def drawn(table):
        centre = Centre(images="x", labels=save(tmp_path, {"l.csv": LABELS}), lesions=save(tmp_path, {"b.csv": table}))
        return read_sheets("AMC", centre, ["nodule"]).match(IMAGES).annotations["x/a.dcm"].lesions

    assert [lesion.finding for lesion in drawn("image,x,y\na,500,900")] == ["nodule"]
    with pytest.raises(InputError, match="no column for finding"):
        drawn("image,type,x,y\na,rib,500,900")


def test_a_default_finding_does_not_replace_one_that_is_named(tmp_path):
    files = {"b.csv": "image,finding,x,y\na,,200,600\na,effusion,900,1800"}
    assert [n.finding for n in match(tmp_path, files, finding="nodule").annotations["x/a.dcm"].lesions] == [
        "nodule",
        "effusion",
    ]


def test_a_square_copy_is_stretched_and_a_turned_or_cropped_one_is_refused(tmp_path):
    def files(width, height):
        return {"b.csv": f"image,finding,width,height,xmin,ymin,xmax,ymax\na,nodule,{width},{height},20,30,60,40"}

    assert "taken to be stretched" in match(tmp_path, files(100, 100)).problems[0].kind
    assert "other proportions" in error(tmp_path, files(2000, 1000))


L, P, S = np.diag([-0.2, -0.2, 1])
MASKS = {
    "itk": nifti(mask().T[..., None], L, P, S),
    "itk, upright patient": nifti(mask().T[..., None], L, -S, P),
    "rows upwards": nifti(mask()[::-1].T.astype(np.float32), L, -P, S),
    "canonical": nifti(mask()[::-1, ::-1].T[:, None], -L, -P, S),
    "smoothed edge": png(cv2.blur(mask(255), (2, 2))[1:, 1:]),
    "jpeg": cv2.imencode(".jpg", mask(255), [cv2.IMWRITE_JPEG_QUALITY, 40])[1].tobytes(),
}


@pytest.mark.parametrize("content", MASKS.values(), ids=MASKS)
def test_a_mask_lies_as_its_file_says(tmp_path, content):
    assert boxes(tmp_path, {"m.csv": "image,finding,mask\na,nodule,m", "m": content}) == [pytest.approx(BOX, abs=2.1)]


@pytest.mark.parametrize("kind", ["grey", "palette", "colours", "nifti", "folder"])
def test_each_class_of_a_mask_goes_to_its_own_finding(tmp_path, kind):
    values, palette = mask(), np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)
    values[400:450, 100:300] = 2
    picture = Image.fromarray(values)
    picture.putpalette(palette.tobytes())
    picture.save(indexed := io.BytesIO(), "png")
    content = {"palette": indexed.getvalue(), "colours": png(palette[values, ::-1]), "nifti": nifti(values.T, L, P, S)}
    files = {"m.csv": "image,finding,mask\na,nodule,m\na,effusion,m", "m": content.get(kind, png(values))}
    files = {"masks/a_mask.png": png(values)} if kind == "folder" else files
    classes = dict(zip(["#800000", "#008000"] if kind == "colours" else "12", ["nodule", "effusion"], strict=True))
    assert boxes(tmp_path, files, classes=classes) == [BOX]
    assert boxes(tmp_path, files, classes=classes, finding="effusion") == [[200, 800, 600, 900]]
    assert "classes" in error(tmp_path, files)
    assert "not under `classes`" in error(tmp_path, files, classes=dict([classes.popitem()]))


@pytest.mark.parametrize("offsets", [True, False])
def test_run_lengths_are_read_in_both_conventions(tmp_path, offsets):
    edges = np.flatnonzero(np.diff(mask().T.ravel())) + 1
    numbers = np.diff(edges, prepend=0)
    if not offsets:
        numbers[::2] = edges[::2] + 1
    files = {"r.csv": f"ImageId,class,EncodedPixels\na,nodule,{' '.join(map(str, numbers))}\nb,normal,-1"}
    assert boxes(tmp_path, files, drawn_on={"width": 500, "height": 1000}) == [BOX]
    assert "drawn_on" in error(tmp_path, files)


LAUGHS = '<!DOCTYPE a [<!ENTITY x "Hong Gildong"><!ENTITY y "&x;&x;">]><annotations>&y;</annotations>'
MASK_ROW = {"m.csv": "image,finding,mask\na,nodule,Hong Gildong"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"v.json": {"_via_settings": {}}}, "it is VGG Image Annotator JSON, which is not read"),
        ({"l.ndjson": '{"data_row": 1}\n{"data_row": 2}'}, "a Labelbox export"),
        ({"o.json": [1, 2]}, "not read. Export it as COCO, CVAT XML"),
        ({"t.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
        ({"e.xml": LAUGHS}, "XML entities"),
        ({"e.xml": "<annotations>"}, "not valid XML"),
        (cvat('<box label="nodule" xtl="Hong Gildong"/>'), "annotation 1: it is damaged"),
        (cvat('<box label="nodule" xtl="nan" ytl="1" xbr="2" ybr="2"/>'), "not a number"),
        (cvat(f'<box label="Hong Gildong" {CORNERS}/>'), "annotation 1: a word is not a known finding"),
        ({"y/Hong Gildong.txt": "0 .4 .35 .4 .1"}, "classes.txt"),
        ({"y/Hong Gildong.txt": "0 400 350 40 10", "y/obj.names": "nodule"}, "file 1: a YOLO line"),
        ({"y/a.txt": "1 .4 .35 .4 .1", "y/obj.names": "nodule"}, "not in the list of classes"),
        ({"b.csv": "image,finding,x,y,image_width,image_height\na,nodule,9,9,500,"}, "but not both"),
        (MASK_ROW | {"Hong Gildong": png(mask())[:16] + b"\0\1\0\0" * 2}, "past the limit"),
        ({"b.csv": "image,finding,x,y,w,h,angle\na,nodule,500,9,9,9,30"}, "'angle' may turn the boxes"),
        ({"b.csv": "image,annotation_id,label\na,1,[]"}, "Label Studio's CSV"),
        ({"b.csv": "image,x,y\na,500,9"}, "no column for finding"),
        ({"b.csv": "image,finding,x,y,original_width,original_height\na,nodule,9.5,9,1000,2000"}, "top left corner"),
        ({"d/a.csv": "", "d/b.csv": ""}, "holds no drawings"),
        (MASK_ROW | {"Hong Gildong": b"NRRD0004"}, "an NRRD file"),
        (MASK_ROW | {"Hong Gildong": nifti(mask(), *np.eye(3))}, "which way it lies"),
        (MASK_ROW | {"Hong Gildong": nifti(np.dstack([mask()] * 2), L, P, S)}, "several slices"),
    ],
)
def test_what_is_not_read_is_named_and_nothing_is_quoted(tmp_path, files, cause):
    assert cause in (message := error(tmp_path, files))
    assert "Hong" not in message


def task(*results, **data):
    data = data or {"image": "a.png"}
    return {"tasks.json": [{"data": data, "annotations": [{"result": list(results)}]}]}


def as_labels(folder, files):
    centre = Centre(images="x", labels=save(folder, files))
    return read_sheets("AMC", centre, ["nodule", "effusion"]).match(IMAGES).annotations["x/a.dcm"].labels


REGION = {"x": 20, "y": 30, "width": 40, "height": 10}


@pytest.mark.parametrize(
    "answers",
    [[{"choices": ["nodule"]}], [{"taxonomy": [["lung", "nodule"]]}], [{"labels": ["nodule"]}, {"choices": ["left"]}]],
)
def test_a_label_studio_region_takes_its_finding_from_any_result_with_its_id(tmp_path, answers):
    files = task(*({"id": "r", "value": REGION | answer} for answer in [{}, *answers]))
    assert boxes(tmp_path, files) == [pytest.approx(BOX)]
    assert as_labels(tmp_path, files) == (True, False)


def test_a_taxonomy_labels_the_image_and_a_nameless_drawing_never_makes_it_normal(tmp_path):
    assert as_labels(tmp_path, task({"value": {"taxonomy": [["pleura", "effusion"]]}})) == (False, True)
    with pytest.raises(InputError, match="a drawing names no finding"):
        as_labels(tmp_path, task({"value": REGION}))


def test_a_box_stays_on_its_own_picture_where_a_task_shows_several(tmp_path):
    drawn = {"value": REGION | {"rectanglelabels": ["nodule"]}}
    assert boxes(tmp_path, task(drawn | {"to_name": "now"}, before="b.png", now="a.png")) == [pytest.approx(BOX)]
    assert "several pictures" in error(tmp_path, task(drawn | {"item_index": 1}, image=["b.png", "a.png"]))
    both = task(drawn | {"to_name": "one"}, drawn | {"to_name": "two"}, before="b.png", now="a.png")
    assert "several pictures" in error(tmp_path, both)


def test_a_label_studio_region_of_an_unread_kind_is_not_passed_over(tmp_path):
    assert "bitmask" in error(tmp_path, task({"value": {"imageDataURL": "data:", "bitmasklabels": ["nodule"]}}))


def test_a_radiograph_beside_its_mask_is_no_mask(tmp_path):
    film = png(np.pad(np.full((900, 400), 90, np.uint8), 50))
    files = {"all/a.png": film, "all/a_mask.png": png(mask()), "all/b.png": film}
    assert boxes(tmp_path, files, finding="nodule", classes={"1": "nodule"}) == [pytest.approx(BOX)]


def test_an_export_that_states_no_size_is_not_believed_in_one_corner(tmp_path):
    file = coco()["c.json"]
    file["images"] = [{"id": 0, "file_name": "a.png"}]
    file["annotations"] = [{"image_id": 0, "category_id": 1, "bbox": [20 * n, 99, 30, 30]} for n in range(1, 9)]
    assert "top left corner" in error(tmp_path, {"c.json": file})
    assert boxes(tmp_path, {"c.json": file}, drawn_on={"width": 250, "height": 500})[0] == pytest.approx(
        [80, 396, 200, 516]
    )


def test_a_choice_about_the_report_labels_the_tasks_picture(tmp_path):
    results = (
        {"to_name": "text", "value": {"choices": ["effusion"]}},
        {"to_name": "img", "value": {"choices": ["nodule"]}},
    )
    assert as_labels(tmp_path, task(*results, text="Dear colleague", url="a.png")) == (True, True)


def test_regions_that_share_an_id_stay_apart(tmp_path):
    files = task(*({"id": "r", "value": REGION | {"y": y, "labels": ["nodule"]}} for y in (30, 60)))
    assert [box[1] for box in boxes(tmp_path, files)] == pytest.approx([600, 1200])
