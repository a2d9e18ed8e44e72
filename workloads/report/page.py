"""The templates, and how numbers are written in them. Every value is escaped unless marked safe."""

from base64 import b64encode
from hashlib import sha256
from math import isnan
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from workloads.evaluation import localisation, power, verdict, wording
from workloads.evaluation.effort import effort, kept_epoch
from workloads.evaluation.history import validation_measures
from workloads.evaluation.intervals import FEW, excludes_zero

UNDEFINED = "n/a"
MOST_DRAWN = 10  # centres, findings or arms in one figure; tables hold them all


def render(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("workloads.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _number,
        "p_value": _p_value,
        "duration": _duration,
        "listed": wording.listed,
        "counted": wording.counted,
        "sha256": lambda text: b64encode(sha256(text.encode()).digest()).decode(),
    }
    helpers = {
        "few": FEW,
        "most_drawn": MOST_DRAWN,
        "point_radius": localisation.POINT_RADIUS,
        "measure_name": wording.measure_name,
        "group_names": verdict.group_names,
        "excludes_zero": excludes_zero,
        "power": power.POWER,
        "smallest_gap": power.SMALLEST_GAP,
        "effort": effort,
        "kept_epoch": kept_epoch,
        "validation_measures": validation_measures,
    }
    return environment.get_template(template).render(helpers | values).encode()


def _number(value: float | None, style: str = ".3f") -> str:
    return (
        UNDEFINED
        if value is None or isnan(value)
        else format(value, style.replace(".", "z.")).replace("-", "\N{MINUS SIGN}")
    )


def _p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else _number(p)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
