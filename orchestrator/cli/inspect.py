"""`cxr inspect`."""

import typer

app = typer.Typer()
