"""Directories of the checkout that contains the tests. pyconv itself may be installed elsewhere."""

from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]
DATA_DIRECTORY = TESTS_DIRECTORY / "data"
REPOSITORY_ROOT = TESTS_DIRECTORY.parent
