"""Short names for what an output depends on."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """Sixteen hex digits that change when any JSON-like part does. The order of keys does not count."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
