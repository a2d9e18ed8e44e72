"""A healthy chest, as the layers whose sum is its shadow. Lengths are an average adult's, in millimetres."""

from dataclasses import dataclass

import numpy as np

from workloads.phantom.canvas import Canvas, ellipse, ribbon, smooth, tree

RIGHT, LEFT = -1, 1  # the sign of x: the patient's right is on the image's left
FIELD_MM = 370.0  # the detector's height


@dataclass(frozen=True)
class Build:
    """What stays the same in all of a patient's images."""

    width: float  # these two are shares of the average chest
    height: float
    heart: float
    fat: float
    breasts: bool
    rib_gap: float
    bone: float  # how dense

    @staticmethod
    def draw(rng: np.random.Generator, female: bool) -> "Build":
        size = 0.95 if female else 1.02
        return Build(
            width=size * rng.uniform(0.93, 1.07),
            height=size * rng.uniform(0.95, 1.05),
            heart=rng.uniform(0.88, 1.15),
            fat=rng.uniform(0, 1),
            breasts=female,
            rib_gap=rng.uniform(22.5, 25.5),
            bone=rng.uniform(0.75, 1.2),
        )


@dataclass(frozen=True)
class Lung:
    side: int
    wall: np.ndarray  # from the apex down the ribs to the costophrenic angle
    outline: np.ndarray
    hilum: np.ndarray
    dome: float  # y of the diaphragm's top

    def across(self, y: float, share: float) -> np.ndarray:
        """The point at height `y` that lies `share` of the way from the spine to the ribs."""
        return np.array([share * np.interp(y, self.wall[:, 1], self.wall[:, 0]), y])


@dataclass
class Chest:
    """Findings change `air` and `markings`, so that bones and borders stay in front of them or vanish."""

    canvas: Canvas
    lungs: dict[int, Lung]
    field: np.ndarray  # 1 where lung is seen clear of the heart and diaphragm
    solid: np.ndarray  # the shadow that the body would cast with no air in it
    ribs: np.ndarray
    air: np.ndarray  # 1 in the thick of a healthy lung
    markings: np.ndarray

    def shadow(self) -> np.ndarray:
        """About 0 beside the body and 1 through the spine and belly."""
        ribs = self.ribs * (0.4 + 0.7 * self.air)  # scatter washes them out behind anything dense
        return self.solid + ribs - 0.5 * self.air + self.markings


def healthy_chest(rng: np.random.Generator, build: Build, rows: int, columns: int, view: str) -> Chest:
    canvas = _position(rng, build, rows, columns)
    # An AP film is taken on a shallower breath, and magnifies the heart.
    dome = rng.uniform(205, 232) - (12 if view == "AP" else 0)
    heart = build.heart * (1.08 if view == "AP" else 1)
    lungs = {RIGHT: _lung(rng, RIGHT, dome), LEFT: _lung(rng, LEFT, dome + rng.uniform(6, 18))}

    cavity = canvas.fill([lung.outline for lung in lungs.values()], soft=1.3)
    mediastinum = canvas.fill([_mediastinum(rng, heart, dome)], soft=1.8)
    field = cavity * (1 - mediastinum)
    air = cavity * (0.35 + 0.65 * canvas.blur(cavity, 13)) * (1 - 0.85 * mediastinum)
    markings = _vessels(rng, canvas, lungs) * cavity * (1 - 0.7 * mediastinum)
    solid = _soft_tissue(rng, canvas, build, lungs[LEFT].dome) + build.bone * _skeleton(rng, canvas, build)
    return Chest(canvas, lungs, field, solid, build.bone * _ribs(rng, canvas, build), air, markings)


def _position(rng: np.random.Generator, build: Build, rows: int, columns: int) -> Canvas:
    spacing = FIELD_MM / rows
    lean = rng.normal(0, 0.02)
    turn = np.array([[np.cos(lean), -np.sin(lean)], [np.sin(lean), np.cos(lean)]])
    linear = turn * (build.width, build.height) / spacing
    middle = np.array([0, 138]) + rng.uniform(-9, 9, 2)
    offset = np.array([columns, rows]) / 2 - linear @ middle
    return Canvas(rows, columns, spacing, np.column_stack([linear, offset]))


def _lung(rng: np.random.Generator, side: int, dome: float) -> Lung:
    angle = (143, dome + rng.uniform(34, 46))
    wall = smooth([(45, 0), (72, 2), (108, 42), (131, 105), (141, 185), angle]) * (side, 1)
    diaphragm = smooth([angle, (128, dome + 12), (80, dome - 6), (35, dome + 3), (14, dome + 14)])
    inner = smooth([(14, dome + 14), (14, 70), (17, 22), (28, 2), (45, 0)])
    outline = np.concatenate([wall, diaphragm * (side, 1), inner * (side, 1)])
    hilum = np.array([side * 38, 108 - 6 * side]) + rng.normal(0, 2, 2)
    return Lung(side, wall, outline, hilum, dome)


def _mediastinum(rng: np.random.Generator, heart: float, dome: float) -> np.ndarray:
    knob = rng.uniform(36, 43)
    cava = [(-26, -10), (-19, 35), (-27, 75), (-28, 122)]
    atrium = [(-47 * heart, 150), (-50 * heart, dome - 22), (-36, dome + 15), (-30, dome + 50)]
    ventricle = [
        (60, dome + 60),
        (92 * heart, dome + 20),
        (95 * heart, dome - 22),
        (68 * heart, 152),
        (42, 122),
    ]
    aorta = [(37, 102), (31, 88), (knob, 78), (knob - 3, 60), (24, 46), (21, 25), (27, -10)]
    return smooth(cava + atrium + ventricle + aorta)


def _vessels(rng: np.random.Generator, canvas: Canvas, lungs: dict[int, Lung]) -> np.ndarray:
    """Trees that leave each hilum and thin towards the ribs, with more of them running down than up."""
    fan = np.array([-1.3, -0.9, -0.3, 0.3, 0.75, 1.05, 1.3])
    trees = [
        tree(rng, lung.hilum, np.pi / 2 - lung.side * (np.pi / 2 - fan), (30, 30, 26, 20)) for lung in lungs.values()
    ]
    calibres = [(4.5, 0.085), (3, 0.07), (2, 0.055), (1.2, 0.055)]
    vessels = sum(
        canvas.stroke(np.concatenate(generation), width) * density
        for generation, (width, density) in zip(zip(*trees, strict=True), calibres, strict=True)
    )
    hila = canvas.fill([ellipse(lung.hilum + np.array([0, 6]), (13, 24)) for lung in lungs.values()], soft=6)
    return canvas.blur(vessels + 0.12 * hila + 0.012 * canvas.mottle(rng, 5), 1.1)


def _soft_tissue(rng: np.random.Generator, canvas: Canvas, build: Build, left_dome: float) -> np.ndarray:
    flank = 158 + 20 * build.fat
    shoulder = [(52, -120), (52, -42), (100, -24), (185, -8), (228, 30), (290, 330)]
    arm = [(235, 330), (192, 100), (flank + 6, 92), (flank + 4, 160), (flank - 6, 290), (flank, 420)]
    body = canvas.fill([_mirrored(smooth(shoulder + arm))], soft=2)
    trunk = smooth([(25, -120), (28, -20), (100, 5), (146, 90), (156, 220), (150, 420)])
    tissue = body * (0.14 + 0.24 * canvas.blur(body, 14)) + (0.3 + 0.04 * build.fat) * canvas.fill(
        [_mirrored(trunk)], 14
    )
    tissue += 0.09 * canvas.fill([ellipse((0, 330), (135, 135)), ellipse((12, 180), (45, 95))], soft=16)
    if build.breasts:
        centre = np.array([98, rng.uniform(165, 195)])
        breasts = canvas.fill([ellipse(centre * (side, 1), (62, 52)) for side in (RIGHT, LEFT)], soft=3)
        above = canvas.fill([ellipse(centre * (side, 0.75), (75, 60)) for side in (RIGHT, LEFT)], soft=18)
        tissue += 0.06 * breasts * (1 - above)
    airways = smooth([[(0, -70), (0, 20), (-2, 84), (side * 26, 112)] for side in (RIGHT, LEFT)], 2)
    stomach = ellipse((rng.uniform(58, 78), left_dome + 27), rng.uniform((12, 7), (30, 15)))
    return tissue - 0.12 * canvas.fill([*ribbon(airways, 12), stomach], soft=4) + 0.012 * canvas.mottle(rng, 35) * body


def _ribs(rng: np.random.Generator, canvas: Canvas, build: Build) -> np.ndarray:
    reach = np.array([62, 92, 112, 125, 134, 140, 144, 146, 146, 144, 138])
    y = 2 + build.rib_gap * (np.arange(len(reach)) - 0.6) + rng.normal(0, 0.8, len(reach))
    drop = np.linspace(24, 50, len(reach)) * rng.uniform(0.85, 1.15)
    behind = [
        (0.12 * reach, y + 7),
        (0.38 * reach, y - 6),
        (0.82 * reach, y + 0.3 * drop),
        (1.02 * reach, y + drop),
        (reach, y + drop + 14),
    ]
    in_front = [
        (reach, y + drop + 4),
        (0.95 * reach, y + drop + 26),
        (0.72 * reach, y + drop + 48),
        (0.48 * reach, y + drop + 56),
    ]
    back, front = (_paired(smooth(np.transpose(ribs, (2, 0, 1)), 2)) for ribs in (behind, in_front))
    ribs = canvas.fill(ribbon(back, 10.5))
    ribs = ribs * (1.5 - 0.75 * canvas.blur(ribs, 2.5))  # the cortex is denser than the marrow
    return 0.1 * ribs + 0.045 * canvas.fill(ribbon(front, 11), soft=1.5)


def _skeleton(rng: np.random.Generator, canvas: Canvas, build: Build) -> np.ndarray:
    """The shoulders and the spine."""
    shrug = rng.uniform(-8, 10)
    clavicles = _paired(smooth([[(17, 42), (55, 36), (105, 12 - shrug), (160, 6 - shrug)]], 2))
    scapula = smooth([(168, 22), (112, 34), (108, 80), (128, 150), (150, 100), (172, 55), (168, 22)], 2)
    humerus = ribbon(smooth([(190, 40), (208, 95), (262, 330)], 1), 22)
    girdle = [
        *ribbon(clavicles, 13),
        *_paired(humerus[None]),
        *_paired(ellipse((187, 36 - shrug), (22, 23))[None]),
    ]

    sway = rng.normal(0, 2.5)
    levels = np.arange(-4, 16) * build.rib_gap
    block = smooth([(0, -9.5), (17, -11), (14, 0), (17, 11), (-17, 11), (-14, 0), (-17, -11), (0, -9.5)], 1)
    vertebrae = [block * (1 + y / 1100, 1) + (sway * np.sin(y / 70), y) for y in levels]
    return (
        0.1 * canvas.fill(girdle, soft=1.3)
        + 0.03 * canvas.fill(_paired(scapula[None]), soft=1.5)
        + 0.06 * canvas.fill(vertebrae, soft=2)
    )


def _paired(shapes: np.ndarray) -> np.ndarray:
    """Shapes on the patient's left, and the same on the right."""
    return np.concatenate([shapes, shapes * (-1, 1)])


def _mirrored(half: np.ndarray) -> np.ndarray:
    """The outline whose left half is given."""
    return np.concatenate([half, half[::-1] * (-1, 1)])
