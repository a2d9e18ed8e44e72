"""`cxr predict` and `cxr export`."""

import typer

app = typer.Typer()
