"""`cxr demo`, `cxr run` and `cxr ui`."""

import typer

app = typer.Typer()
