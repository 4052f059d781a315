"""What an .xlsx file says of its cells, and calamine does not pass on.

It gives errors and formulas that were never calculated as empty cells, and 007 as 7.
"""

import functools
import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from typing import Self
from xml.etree import ElementTree

# A row and a column, from 0.
Position = tuple[int, int]

_WORKBOOK = "xl/workbook.xml"
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="(?:\w+:)?([A-Z]+[0-9]+)"')
_ERROR_OR_FORMULA = re.compile(rb"""t=["']e["']|[<:]f[ >/]""")


@dataclass(frozen=True)
class Details:
    """`padded` are the digits to which a cell's format fills a number with zeros."""

    errors: dict[Position, str] = field(default_factory=dict)
    uncomputed: list[Position] = field(default_factory=list)
    padded: dict[Position, int] = field(default_factory=dict)


class Xlsx:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._workbook = self._parse(_WORKBOOK)

    @classmethod
    def within(cls, archive: zipfile.ZipFile) -> Self | None:
        """None for the other kinds of zipped workbook."""
        return cls(archive) if _WORKBOOK in archive.namelist() else None

    def stated_end(self, sheet: str) -> Position:
        with self._archive.open(self._parts[sheet]) as part:
            found = _DIMENSION.search(part.read(4096))
        return _position(found[1].decode()) if found else (0, 0)

    def details(self, sheet: str) -> Details:
        details, digits = Details(), self._digits_by_style()
        if not (digits or _ERROR_OR_FORMULA.search(self._archive.read(self._parts[sheet]))):
            return details
        results: dict[Position, str | None] = {}
        row = -1
        with self._archive.open(self._parts[sheet]) as part:
            for _, element in ElementTree.iterparse(part):
                if element.tag.endswith("}row"):
                    row, column = int(element.get("r", row + 2)) - 1, -1
                    space = element.tag.removesuffix("row")
                    for cell in element:
                        column = _position(name)[1] if (name := cell.get("r")) else column + 1
                        kind, value = cell.get("t"), cell.findtext(space + "v")
                        if kind == "e":
                            details.errors[row, column] = value or "an error"
                        elif cell.find(space + "f") is not None:
                            results[row, column] = value or ("" if kind == "str" else None)
                        if value and cell.get("s") in digits:
                            details.padded[row, column] = digits[cell.attrib["s"]]
                    element.clear()
        # XlsxWriter saves 0 for every result, and asks for all to be calculated on loading.
        asks = self._workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        are_stand_ins = asks and set(results.values()) == {"0"}
        details.uncomputed.extend(at for at in results if are_stand_ins or results[at] is None)
        return details

    @functools.cached_property
    def _parts(self) -> dict[str, str]:
        """Each sheet's member of the archive."""
        links = self._parse("xl/_rels/workbook.xml.rels")
        targets = {each.get("Id"): posixpath.join("/xl", each.get("Target", "")) for each in links}
        return {
            sheet.attrib["name"]: posixpath.normpath(targets[value]).lstrip("/")
            for sheet in self._workbook.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id") and value in targets
        }

    def _digits_by_style(self) -> dict[str, int]:
        if "xl/styles.xml" not in self._archive.namelist():
            return {}
        styles = self._parse("xl/styles.xml")
        formats = styles.iterfind("{*}numFmts/{*}numFmt")
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in formats}
        used = (codes.get(each.get("numFmtId"), "") for each in styles.iterfind("{*}cellXfs/{*}xf"))
        return {str(at): len(code) for at, code in enumerate(used) if re.fullmatch("00+", code)}

    def _parse(self, member: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(member))


def cell_name(position: Position) -> str:
    """Gives "B3" for (2, 1)."""
    letters, rest = "", position[1] + 1
    while rest:
        rest, letter = divmod(rest - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{position[0] + 1}"


def _position(name: str) -> Position:
    letters = name.rstrip("0123456789")
    column = functools.reduce(lambda total, each: total * 26 + ord(each) - ord("A") + 1, letters, 0)
    return int(name[len(letters) :]) - 1, column - 1
