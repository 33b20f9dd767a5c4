"""WikiExtractor's output: pages between `<doc>` tags, or as JSON lines. Its files' names have no ending."""

import codecs
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from datamodules.core.errors import bad_line
from datamodules.core.formats import lines
from datamodules.core.sources.files import RawFile

_PAGE = re.compile(r"\s*<doc\b[^\n]*>\n(.*?)\n*^</doc>\n", re.DOTALL | re.MULTILINE)
_ESCAPES = {"&lt;": "<", "&gt;": ">", "&amp;": "&"}
"""`&amp;` comes last, so that `&amp;lt;` becomes `&lt;`."""


def format_by_content(file: RawFile) -> str:
    """`wiki` for pages between tags, `json` or `text`."""
    with file.open_text() as stream:
        start = stream.read(200).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"<doc "):
        return "wiki"
    return "json" if start.startswith(b'{"') else "text"


def pages(file: RawFile, block_bytes: int) -> Iterator[pa.Array]:
    """Blocks of the text between each `<doc ...>` line and its `</doc>`."""
    unread = ""
    line = 1
    for block in lines.read_blocks(file, block_bytes):
        unread += block.decode()
        texts = []
        place = 0
        page = _PAGE.match(unread)
        while page and "\n<doc id=" not in page[1]:
            texts.append(page[1])
            place = page.end()
            page = _PAGE.match(unread, place)
        line += unread.count("\n", 0, place)
        unread = unread[place:]
        if texts:
            yield pa.array(texts, pa.string())
        was_never_closed = page is not None
        if was_never_closed or len(unread) > lines.MAX_LINE_BYTES:
            break
    if unread.strip():
        line += unread.count("\n", 0, len(unread) - len(unread.lstrip()))
        raise bad_line(file, line, "this text is not enclosed by a <doc ...> line and a </doc> line.")


def unescaped(texts: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(texts, "&(lt|gt|amp);")).as_py():
        return texts
    for escape, sign in _ESCAPES.items():
        texts = pc.replace_substring(texts, escape, sign)
    return texts
