"""Writing files without losing any."""

from tilewright.files.protection import FileName, Role, protect
from tilewright.files.writing import check_output, checked_path, replacing, write_text
