"""Pascal VOC: an XML file for each image, and perhaps ImageSets for the splits."""

import codecs
import re
from xml.etree.ElementTree import Element

from shardmill.errors import DataError
from shardmill.images.instances import Instance
from shardmill.sources.objects.documents import parse_xml
from shardmill.sources.objects.gathering import Drawn, turned
from shardmill.sources.objects.sidecars import Format, Sighting
from shardmill.storage import paths
from shardmill.wording import excerpt

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_EDGES = ("xmin", "ymin", "xmax", "ymax")


class Voc(Format):
    name = "VOC"
    extension = ".xml"
    mark = re.compile(rb"<annotation[\s>/]")

    def encoding_of(self, data: bytes) -> str | None:
        if self.source.spec.encoding or data.isascii() or not (found := _DECLARED.match(data)):
            return self.source.spec.encoding
        try:
            encoding = codecs.lookup(found[1].decode()).name
        except LookupError:
            raise ValueError(f"it declares the unknown encoding {found[1].decode()}") from None
        # A declaration that could be read as ASCII is in neither of the wide ones.
        return None if encoding.startswith("utf-") else encoding

    def parse(self, text: bytes, drawn: Drawn) -> Sighting:
        root = parse_xml(text)
        if root.tag != "annotation":
            raise DataError(f"{drawn.file} holds <{root.tag}>, and VOC's files <annotation>.")
        drawn.declare_size(_number(root, "size/width"), _number(root, "size/height"))
        # Only direct children: a <part> has a name and a box of its own.
        for number, element in enumerate(root.iterfind("object"), 1):
            place, name = f"object {number}", element.findtext("name", "").strip()
            if element.find("bndbox") is None:
                drawn.add_bad(place, "it has no <bndbox>; give it one", name)
            for box in element.iterfind("bndbox"):
                try:
                    drawn.add(place, name, _instance(element, box))
                except ValueError as error:
                    drawn.add_bad(place, f"{error}; fix it", name)
        return Sighting(drawn, root.findtext("filename", "").strip() or paths.name(drawn.file))


def _instance(element: Element, box: Element) -> Instance:
    """Nothing is subtracted: most tools count pixels from 0, and no file says which it does."""
    left, top, right, bottom = (_required(box, edge) for edge in _EDGES)
    instance = Instance((left, top, right, bottom))
    if degrees := _number(element, "attributes/attribute[name='rotation']/value"):
        instance = turned((left, top, right, bottom), degrees)
    elif (polygon := element.find("polygon")) is not None:
        # Roboflow's <x1>, <y1>, <x2> and so on.
        points = range(1, len(polygon.findall("*")) // 2 + 1)
        if polygon.find("x1") is not None:
            instance.polygons = [[_required(polygon, f"{a}{n}") for n in points for a in "xy"]]
    instance.difficult, instance.truncated = (
        _flag(element, "difficult"),
        _flag(element, "truncated"),
    )
    return instance


def _number(parent: Element, path: str) -> float | None:
    if not (text := parent.findtext(path, "").strip()):
        return None
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"<{path.rpartition('/')[2]}> is {excerpt(text)}, not a number") from None


def _required(parent: Element, tag: str) -> float:
    if (number := _number(parent, tag)) is None:
        raise ValueError(f"its <{parent.tag}> has no <{tag}>")
    return number


def _flag(parent: Element, tag: str) -> bool:
    return parent.findtext(tag, "").strip().lower() in ("1", "1.0", "true")
