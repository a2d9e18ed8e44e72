"""The options with which `cxr inspect` and `cxr predict` are told what a centre's settings tell ingest."""

from typing import Annotated, Literal

import typer

Polarity = Annotated[
    Literal["photometric", "presentation"] | None,
    typer.Option(help="Which tag to believe where they disagree on whether bone is bright."),
]
Negative = Annotated[bool, typer.Option("--negative", help="The files show bone dark, so invert them.")]
Turned = Annotated[
    int, typer.Option(metavar="DEGREES", help="The files are turned clockwise by 90, 180 or 270, so turn them back.")
]
Accept = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Overrule the picture check for this file, or pattern with *. Can be repeated."),
]
