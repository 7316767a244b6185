"""Adds a keyword to an XMP sidecar, or takes it out, and keeps all else."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import Any

from lxml import etree

KEYWORD = "blurred"
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_SUBJECT = "{http://purl.org/dc/elements/1.1/}subject"
# Where a sidecar has these lists, its program reads them in place of dc:subject.
_LISTS = (
    _SUBJECT,
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject",
    "{http://www.digikam.org/ns/1.0/}TagsList",
)
_INHERITED = (*_LISTS, *(f"{{http://ns.adobe.com/xap/1.0/}}{own}" for own in ("Rating", "Label")))
_EMPTY = b"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>
"""
_PACKET = re.compile(rb"<x:xmpmeta[ >].*?</x:xmpmeta>", re.DOTALL)


class XmpError(Exception):
    """A sidecar is not XMP that can be edited safely."""


def new_sidecar(inherited: bytes) -> bytes:
    """Return a sidecar with the keywords, rating and label of the XMP in some bytes, if any.

    A program prefers a sidecar to the photo's own XMP, so one without them would hide them.
    """
    tree = _parse(_EMPTY)
    own = tree.find(f".//{_RDF}Description")
    if match := _PACKET.search(inherited):
        with suppress(XmpError):
            for description in _descriptions(_parse(match[0])):
                own.extend(deepcopy(child) for child in description if child.tag in _INHERITED)
                own.attrib.update({k: v for k, v in description.items() if k in _INHERITED})
    return _text(tree, _EMPTY)


def with_keyword(data: bytes) -> tuple[bytes, list[str]]:
    """Return a sidecar with the keyword, and the lists that it was added to."""
    tree, added = _parse(data), []
    descriptions = _descriptions(tree)
    for name in _LISTS:
        found = [own for each in descriptions for own in each.findall(name)]
        if any(name in each.attrib for each in descriptions) or (found and not len(found[0])):
            found = [_as_list(descriptions, name)]
        elif not found and name == _SUBJECT:
            found = [etree.SubElement(descriptions[0], name, nsmap={"dc": name[1:].split("}")[0]})]
            etree.SubElement(found[0], f"{_RDF}Bag")
        if found and not _items(found[0]):
            holder = next(found[0].iterchildren(f"{_RDF}Bag", f"{_RDF}Seq"), None)
            if holder is None:
                raise XmpError("its keywords are not a list")
            etree.SubElement(holder, f"{_RDF}li").text = KEYWORD
            added.append(name)
    return (_text(tree, data) if added else data), added


def without_keyword(data: bytes, lists: list[str]) -> bytes:
    """Return a sidecar without the keyword in some of its lists."""
    tree = _parse(data)
    found = (own for each in _descriptions(tree) for own in each if own.tag in lists)
    items = [item for own in found for item in _items(own)]
    for item in items:
        item.getparent().remove(item)
    return _text(tree, data) if items else data


def _as_list(descriptions: list[Any], name: str) -> Any:
    """Some programs write a single keyword as plain text."""
    description = next(
        own for own in descriptions if name in own.attrib or own.find(name) is not None
    )
    if (element := description.find(name)) is None:
        element = etree.SubElement(description, name)
    text, element.text = description.attrib.pop(name, element.text or "").strip(), None
    holder = etree.SubElement(element, f"{_RDF}Bag")
    if text:
        etree.SubElement(holder, f"{_RDF}li").text = text
    return element


def _items(keywords: Any) -> list[Any]:
    return [item for item in keywords.iter(f"{_RDF}li") if item.text == KEYWORD]


def _parse(data: bytes) -> Any:
    parser = etree.XMLParser(resolve_entities=False, strip_cdata=False, huge_tree=True)
    try:
        return etree.fromstring(
            data.rstrip(b"\0") if data[:1] == b"<" else data, parser
        ).getroottree()
    except etree.XMLSyntaxError as error:
        raise XmpError(f"it is not valid XML: {error.msg}") from error


def _descriptions(tree: Any) -> list[Any]:
    root = tree.getroot()
    if (rdf := next(root.iter(f"{_RDF}RDF"), None)) is None:
        if root.tag != "{adobe:ns:meta/}xmpmeta":
            raise XmpError("it is not XMP")
        rdf = etree.SubElement(root, f"{_RDF}RDF", nsmap={"rdf": _RDF[1:-1]})
    found = rdf.findall(f"{_RDF}Description")
    return list(found) or [etree.SubElement(rdf, f"{_RDF}Description", {f"{_RDF}about": ""})]


def _text(tree: Any, old: bytes) -> bytes:
    has_declaration = b"<?xml " in old[:16]
    return bytes(etree.tostring(tree, encoding="UTF-8", xml_declaration=has_declaration)) + b"\n"
