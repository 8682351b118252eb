"""--to images: a dataset as a folder of pictures that torchvision and Hugging Face open."""

from convert.export.writing import export, open_folder, options_to_read_back

__all__ = ["export", "open_folder", "options_to_read_back"]
