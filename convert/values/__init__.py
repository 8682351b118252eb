"""What sources and preparation share: columns of values, field kinds and image headers."""
