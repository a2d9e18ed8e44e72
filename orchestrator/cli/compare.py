"""`cxr compare` and `cxr evaluate`."""

import typer

app = typer.Typer()
