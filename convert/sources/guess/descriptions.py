"""Files that look like tables, and only describe what the folders already show."""

import json
from contextlib import suppress

from convert.sources.inventory import Inventory
from convert.values.names import leaf


def describes_scans(inventory: Inventory, path: str) -> bool:
    """The dataset.json beside imagesTr and labelsTr. One that sets scans aside for validation says more than that."""
    if leaf(path) == "dataset.json" and inventory.files["nifti"]:
        with suppress(TypeError, ValueError, AttributeError, RecursionError):
            stated = json.loads(inventory.content(path))
            return "numTraining" in stated and not stated.get("validation")
    return False
