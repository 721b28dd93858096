"""The indented ``key : value`` report that ``nvidia-smi -q`` prints and ``xpu-smi -q`` imitates."""

import re

from cdiplug.address import pci_address

_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?(?![\w.])")
_UUID = re.compile(r"(GPU|MIG)-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class Section:
    """A heading and what is indented below it. The same key means different things in different sections."""

    __slots__ = ("sections", "title", "values")

    def __init__(self, title: str) -> None:
        self.title = title
        self.values: dict[str, str] = {}
        self.sections: list[Section] = []

    def all(self, title: str) -> list["Section"]:
        return [section for section in self.sections if section.title == title]

    def text(self, *path: str) -> str | None:
        """The value at a path of headings and a key. None if absent, or one of the ways to say "unknown"."""
        *titles, key = path
        section: Section | None = self
        for title in titles:
            section = next(iter(section.all(title)), None) if section else None
        value = section.values.get(key) if section else None
        return None if not value or value.startswith(("N/A", "[", "Unknown")) else value

    def number(self, *path: str) -> float | None:
        match = _NUMBER.match(self.text(*path) or "")
        return float(match[0]) if match else None

    def integer(self, *path: str) -> int | None:
        number = self.number(*path)
        return None if number is None else int(number)

    def size(self, *path: str) -> int | None:
        """A value in MiB, as bytes."""
        number = self.integer(*path)
        return None if number is None else number << 20

    def cards(self, prefix: str) -> dict[str, "Section"]:
        """The sections titled with this word and a PCI address, by address, in the order printed."""
        titled = ((section.title.partition(" "), section) for section in self.sections)
        return {at: section for (word, _, rest), section in titled if word == prefix and (at := pci_address(rest))}


def parse(text: str) -> Section:
    current = root = Section("")
    depth = -1
    outer: list[tuple[int, Section]] = []
    for line in text.splitlines():
        content = line.lstrip()
        if not content:
            continue
        indent = len(line) - len(content)  # Widths are irregular; only their order counts.
        while indent <= depth:
            depth, current = outer.pop()
        key, colon, value = content.partition(" :")
        if colon:
            current.values.setdefault(key.rstrip(), value.strip())
        else:
            outer.append((depth, current))
            current.sections.append(Section(content.rstrip()))
            depth, current = indent, current.sections[-1]
    return root


def valid_uuid(text: str | None) -> str | None:
    """The text if it is a UUID as these tools write them. A card that failed to start reports question marks."""
    return text if text and _UUID.fullmatch(text) else None
