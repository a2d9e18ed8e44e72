"""`python -m orchestrator` is `cxr`, from whichever copy of the code is first on the path."""

from orchestrator.cli.main import main

if __name__ == "__main__":
    main()
