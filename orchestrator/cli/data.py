"""`cxr init`, `cxr check` and `cxr ingest`."""

import typer

app = typer.Typer()
