import json
from dataclasses import astuple

import cv2
import numpy as np
import pytest

from workloads.cohort.sheets import SourceImage

LABELS = "image,nodule,effusion\na.dcm,1,0\nb.dcm,?,0\n"
BOXES = "image,finding,x,y,width,height\n"


def lesions(desk, content, **settings):
    matched = desk.match(LABELS, content, **settings)
    assert not matched.problems
    return matched.annotations["a.dcm"].lesions


def coco(*annotations, size=(2000, 1000)):
    return json.dumps(
        {
            "images": [{"id": 4, "file_name": "export/a.png", "height": size[0], "width": size[1]}],
            "categories": [{"id": 1, "name": "Nodule"}, {"id": 2, "name": "never drawn"}],
            "annotations": [{"image_id": 4, "category_id": 1, **annotation} for annotation in annotations],
        }
    )


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.mark.parametrize(
    "content",
    [
        f"{BOXES}a.dcm,nodule,100.5,1200,300,400",
        f"{BOXES}a.dcm,nodule,100.5,1200,300,400\nA,Nodule,100.5,1200,300,400\nb.dcm,No Finding,,,,",
        "image;finding;x;y;w;h\na;nodule;100,5;1.200;300,000;400 px",
        "image;finding;x;y;w;h\na;nodule;100,5;1.200,0;300;400",
        f'{BOXES}a.dcm,nodule,100.5,"1,200",3e2,400',
        "image,class_name,x_min,y_min,x_max,y_max,width,height\na,nodule,100.5,1200,400.5,1600,1000,2000",
        {"Boxes": [BOXES.strip().split(","), ["a", "nodule", 100.5, 1200, 300, 400]]},
        {"Boxes": [BOXES.strip().split(","), ["a", "nodule", "100,5", "1.200", 300, 400]]},
    ],
)
def test_a_box_becomes_shares_of_the_image_and_millimetres(desk, content):
    [lesion] = lesions(desk, content)
    assert astuple(lesion) == ("nodule", 0.1005, 0.6, 0.4005, 0.8, 60, None)


@pytest.mark.parametrize("content", ["image,finding,x,y\na,nodule,250,500", f"{BOXES}a,nodule,250,500,,"])
def test_a_point_has_no_size(desk, content):
    [lesion] = lesions(desk, content)
    assert astuple(lesion) == ("nodule", 0.25, 0.25, 0.25, 0.25, None, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{BOXES}a,mass,1,2,3,4", "row 2: a word is not a known finding"),
        (f"{BOXES}a,,1,2,3,4", "row 2: the finding is blank"),
        (f"{BOXES}a,nodule,1,2,3,", "row 2: a coordinate is blank"),
        (f"{BOXES}a,nodule,inf,2,3,4", "row 2: a coordinate is not a number"),
        (f"{BOXES}a,nodule,9,9,-3,4", "row 2: the box ends before it starts"),
        (f'{BOXES}a,nodule,"1,024",2,3,4', "row 2: a point or comma may mark thousands"),
        (f"{BOXES}a,nodule,1.024,2,3,4", "row 2: a point or comma may mark thousands"),
        (f"{BOXES}a,nodule,0.1,0.2,0.3,0.4", "look like shares"),
        ("image,finding,x,y,width\na,nodule,1,2,3", "no column for height"),
        ("image,finding,x_min,y_min,across,down\na,nodule,1,2,3,4", "no column for width, height"),
        ("image,finding,mask\na,nodule,gone.png", "row 2: the mask cannot be opened"),
        ("image,finding,mask\na,nodule,labels.csv", "row 2: the mask is damaged"),
    ],
)
def test_a_faulty_lesion_sheet_says_why(desk, content, cause):
    assert cause in desk.error(LABELS, content)


@pytest.mark.parametrize(
    ("row", "kind", "labels"),
    [
        ("a,nodule,1500,10,20,20", "lesion outside its image", (True, False)),
        ("a,nodule,,,,", "lesion with no position", (True, False)),
        ("a,effusion,5,5,20,20", "lesion of a finding labelled absent", (True, None)),
        ("b,nodule,5,5,20,20", "lesion of a finding whose label is unknown", (True, False)),
        ("c,nodule,5,5,20,20", "lesion of an image with no labels", (True, False)),
        ("z,nodule,5,5,20,20", "row with no image", (True, False)),
    ],
)
def test_a_doubtful_lesion_is_reported_and_left_out(desk, row, kind, labels):
    matched = desk.match(LABELS, f"{BOXES}{row}\n{row}" + "\na,nodule,500,500,100,100" * 8)
    assert [(problem.kind, problem.sheet, problem.rows) for problem in matched.problems] == [(kind, "lesions", (2, 3))]
    assert [lesion.left for said in matched.annotations.values() for lesion in said.lesions] == [0.5]
    assert matched.annotations["a.dcm"].labels == labels


def test_a_lesion_by_accession_needs_one_image(desk):
    images = [SourceImage(name, accession="a", rows=9, columns=9) for name in "xy"]
    error = desk.error("image,findings\na,nodule", f"{BOXES}a,nodule,1,1,2,2", images=images)
    assert "row 2: the examination has several images" in error


def test_an_examinations_lesion_is_on_its_frontal(desk):
    images = [SourceImage(name, accession="a", rows=9, columns=9, looks_lateral=name == "x") for name in "xy"]
    said = desk.match("image,findings\na,nodule", f"{BOXES}a,nodule,4,4,2,2", images=images).annotations
    assert [len(each.lesions) for each in said.values()] == [0, 1]


def test_a_polygon_over_the_edge_is_cut_and_keeps_its_shape(desk):
    matched = desk.match(LABELS, coco({"segmentation": [[-200, 0, 800, 0, -200, 2000]]}), lesion_file="l.json")
    [lesion] = matched.annotations["a.dcm"].lesions
    y, x = (np.mgrid[:200, :200] + 0.5) / 200
    assert overlap(lesion.mask(200), x + y < 0.8) > 0.95
    assert [problem.kind for problem in matched.problems] == ["lesion cut at its image's edge"]


def test_a_coco_box_serves_where_there_is_no_outline(desk):
    [lesion] = lesions(desk, coco({"bbox": [100, 200, 300, 400], "segmentation": []}), lesion_file="l.json")
    assert astuple(lesion) == ("nodule", 0.1, 0.1, 0.4, 0.3, 60, None)


@pytest.mark.parametrize("counts", [[645, 32, 32, 8, 3379], "Ud0P1P1XOcX3"])  # the text is from pycocotools
def test_run_length_masks_go_down_the_columns(desk, counts):
    content = coco({"segmentation": {"size": [64, 64], "counts": counts}}, size=(64, 64))
    [lesion] = lesions(desk, content, lesion_file="l.json", images=[SourceImage("a.dcm", rows=64, columns=64), "b.dcm"])
    expected = np.zeros((64, 64), bool)
    expected[5:37, 10], expected[5:13, 11] = True, True
    assert (lesion.mask(64) == expected).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "it is not valid JSON"),
        ('{"images": []}', "At categories: Field required"),
        (coco({"bbox": [1, 2, 3, 4]}, {"bbox": [1, 2, 3]}), "annotation 2: bbox should be"),
        (coco({"image_id": 5}), "annotation 1: the image_id or category_id"),
        (coco({"segmentation": [[1, 2, 3, 4]]}), "three corners"),
        (coco({"segmentation": {"size": [10**6, 10**6], "counts": [10**12]}}), "at most"),
    ],
)
def test_a_faulty_coco_file_says_why(desk, content, cause):
    assert cause in desk.error(LABELS, content, lesion_file="l.json")


@pytest.mark.parametrize("kind", ["ones", "16 bit", "red", "transparent", "jpeg"])
def test_each_region_of_a_mask_is_a_lesion(desk, kind):
    drawn = np.zeros((200, 200), np.uint8)
    cv2.circle(drawn, (50, 40), 20, 1, thickness=-1)
    drawn[120:160, 130:140] = 1
    white, black = drawn * 255, drawn * 0
    pixels = {
        "ones": drawn,
        "16 bit": drawn.astype(np.uint16) * 256,
        "red": np.dstack([black, black, white]),
        "transparent": np.dstack([black, black, black, white]),
        "jpeg": white,
    }[kind]
    desk.save(cv2.imencode(".jpg" if kind == "jpeg" else ".png", pixels)[1].tobytes(), "mask")
    image = SourceImage("a.dcm", rows=200, columns=200, spacing=(0.5, 0.5))
    disc, bar = lesions(desk, "image,finding,mask\na,nodule,.\\mask", images=[image, "b.dcm"])
    assert (disc.size_mm, bar.size_mm) == (20.5, 20)
    assert overlap(disc.mask(200) | bar.mask(200), drawn > 0) > 0.93


def test_a_mask_with_a_white_background_is_refused(desk):
    inverted = np.pad(np.zeros((9, 9), np.uint8), 20, constant_values=255)
    desk.save(cv2.imencode(".png", inverted)[1].tobytes(), "mask")
    assert "zero (black) outside" in desk.error(LABELS, "image,finding,mask\na,nodule,mask")


ONE_OF_EACH = "image,nodule,effusion\na,1,0\nb,0,0"


@pytest.mark.parametrize("nothing", ["0,0,0,0", "0.0,0.0,0.0,0.0", "-1,-1,-1,-1"])
def test_a_row_of_zeros_draws_nothing_and_leaves_its_image_negative(desk, nothing):
    table = f"image,x,y,w,h\na,600,900,50,50\nb,{nothing}"
    matched = desk.match(ONE_OF_EACH, table, lesion_sheet={"finding": "nodule"})
    assert (matched.annotations["b.dcm"].labels, matched.problems) == ((False, False), [])


@pytest.mark.parametrize("heading", ["centroid_x", "bbox_cx", "x_mid"])
def test_other_headings_for_a_boxs_centre(desk, heading):
    table = f"image,finding,{heading},y,w,h\na,nodule,600,1000,200,400"
    [lesion] = desk.match(ONE_OF_EACH, table, lesion_sheet={"columns": {"x": heading}}).annotations["a.dcm"].lesions
    assert (lesion.left, lesion.top) == (0.5, 0.4)


def test_four_corners_are_not_read_as_two(desk):
    table = "image,finding,x1,y1,x2,y2,x3,y3,x4,y4\na,nodule,600,900,700,900,700,990,600,990"
    assert "more than two corners" in desk.error(ONE_OF_EACH, table)


def test_one_small_image_does_not_hide_that_boxes_are_from_a_smaller_copy(desk):
    images = [SourceImage(f"{n}.dcm", rows=side, columns=side) for n, side in enumerate([1100] + [2500] * 24)]
    labels = "image,nodule,effusion\n" + "".join(f"{n},1,0\n" for n in range(25))
    table = "image,finding,x,y,w,h\n" + "".join(f"{n},nodule,{800 - 25 * n},600,60,60\n" for n in range(25))
    assert "top left corner" in desk.error(labels, table, images=images)
    matched = desk.match(labels, table, images=images, lesion_sheet={"drawn_on": {"width": 1000, "height": 1000}})
    assert matched.annotations["4.dcm"].lesions[0].left == pytest.approx(0.7)


def test_a_size_column_that_the_boxes_do_not_follow_is_noticed(desk):
    rows = "".join(f"a,nodule,{100 * n},1500,50,50,3000,6000\n" for n in range(1, 9))
    assert "top left corner" in desk.error(ONE_OF_EACH, "image,finding,x,y,w,h,original_width,original_height\n" + rows)
