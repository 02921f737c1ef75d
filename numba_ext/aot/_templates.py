"""Filling in the files of `templates`."""

from pathlib import Path
from string import Template


def from_template(file: str, **fields: object) -> str:
    return Template((Path(__file__).with_name("templates") / file).read_text()).substitute(fields)
