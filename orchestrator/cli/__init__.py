"""The `cxr` commands. They are thin, and import what they need only when called."""
