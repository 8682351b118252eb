"""Limits that stop a damaged or hostile file from exhausting memory. docs/reliability.md states them."""

MANIFEST_BYTES = 64 << 20
FIELDS = 1024
DIMENSIONS = 16
VALUE_BYTES = 1 << 30
IMAGE_PIXELS = 178_956_970  # Pillow refuses anything larger
PICKLE_NESTING = 64
TABLE_BYTES = 1 << 30
ARCHIVE_NESTING = 3
# An archive may expand to the larger of these two.
ARCHIVE_BYTES = 1 << 30
ARCHIVE_RATIO = 200
RECIPE_BYTES = 4 << 20
RECIPE_RULES = 2000
# A recipe's pattern may take this long, and a little more for each path.
MATCH_SECONDS = 2.0
# Between a server of batches and its clients.
REQUEST_BYTES = 32 << 10
REPLY_FRAME_BYTES = 64 << 20
BATCHES_ASKED = 128
CLIENTS = 1024
