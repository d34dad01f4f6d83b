"""What `make demo` runs.

clothes.zip holds phone photos from GitHub's alexeygrigorev/clothing-dataset (CC0), with the labels
of Alexey Grigorev and the people who sent them. `pack.py` made it.
"""

from pathlib import Path

ARCHIVE = Path(__file__).with_name("clothes.zip")
