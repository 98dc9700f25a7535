"""What calamine does not tell of an .xlsx sheet: its number formats, and formulas with no value."""

import io
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from string import digits
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile

from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from confgen.errors import Error

# ECMA-376, 18.8.30. Dates that Excel shows in the reader's own way are written as in ISO 8601.
_BUILT_IN = {
    1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 9: "0%", 10: "0.00%", 11: "0.00E+00",
    12: "# ?/?", 13: "# ??/??", 15: "d-mmm-yy", 16: "d-mmm", 17: "mmm-yy", 18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM", 20: "h:mm", 21: "h:mm:ss", 22: "yyyy-mm-dd h:mm", 32: "h:mm",
    33: "h:mm:ss", 45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0", 48: "##0.0E+0",
    **dict.fromkeys((37, 38), "#,##0;(#,##0)"),
    **dict.fromkeys((39, 40), "#,##0.00;(#,##0.00)"),
    **dict.fromkeys((14, 27, 28, 29, 30, 31, 36, 50, 51, 54, 57, 58), "yyyy-mm-dd"),
}  # fmt: skip


def formatted_cells(path: Path, name: str) -> Iterator[tuple[int, int, float, str, bool]]:
    """Yield each formatted number's row, column, value and format, and whether 1904 is day 0.

    A formula's result is yielded too, with the format "" if it has none. Refuses a sheet whose
    formulas have not been worked out.
    """
    with ZipFile(path) as parts:
        book = fromstring(parts.read("xl/workbook.xml"))
        sheet = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        links = fromstring(parts.read("xl/_rels/workbook.xml.rels"))
        target = {one.get("Id"): one.get("Target", "") for one in links}[link]
        xml = parts.read(target[1:] if target.startswith("/") else f"xl/{target}")
        has_styles = "xl/styles.xml" in parts.namelist()
        styles = fromstring(parts.read("xl/styles.xml") if has_styles else "<none/>")
    codes = _BUILT_IN | {
        int(one.attrib["numFmtId"]): one.attrib["formatCode"]
        for one in styles.iterfind("{*}numFmts/*")
    }
    formats = {
        str(place): codes.get(int(one.get("numFmtId", 0)), "")
        for place, one in enumerate(styles.iterfind("{*}cellXfs/*"))
    }
    formats = {
        key: code for key, code in formats.items() if code.lower() not in ("", "general", "@")
    }
    if not formats and not re.search(rb"[<:]f[ >/]", xml):
        return
    from_1904 = any(one.get("date1904") in ("1", "true") for one in book)
    row, formulas, space = -1, dict[str, str | None](), book.tag.removesuffix("workbook")
    for _, cells in iterparse(io.BytesIO(xml)):
        if cells.tag != f"{space}row":
            continue
        row, place = int(cells.get("r", row + 2)) - 1, -1
        for cell in cells:
            place = _column(at.rstrip(digits)) if (at := cell.get("r")) else place + 1
            value, kind = cell.findtext(f"{space}v"), cell.get("t", "n")
            if is_formula := cell.find(f"{space}f") is not None:
                is_text = kind == "inlineStr" or (kind == "str" and value is not None)
                formulas[xl_rowcol_to_cell(row, place)] = "text" if is_text else value
            if value and kind == "n" and ((code := formats.get(cell.get("s", "0"))) or is_formula):
                yield row, place, float(value), code or "", from_1904
        cells.clear()
    # Some libraries store 0 for every formula, and ask the spreadsheet to work them out.
    is_stale = {*formulas.values()} == {"0"} and any(one.get("fullCalcOnLoad") for one in book)
    if unknown := [at for at, value in formulas.items() if is_stale or not value]:
        raise Error(
            f"{path}, sheet {name!r}, cell {unknown[0]}: this formula has no stored value. Open "
            "the workbook in a spreadsheet, have it recalculated, and save it."
        )


@cache
def _column(letters: str) -> int:
    return int(xl_cell_to_rowcol(f"{letters}1")[1])
