"""Reads a kernel from .npy, a text table or an array literal. Ambiguous text raises `ValueError`."""

import csv
import math
import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from pyconv.cli._images import read_image
from pyconv.typing import Array

_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(ord("!"), ord("~"))}
_TO_ASCII = _FULL_WIDTH_TO_ASCII | str.maketrans("\u2212\u2013\u2014\u2044\u00d7{}", "---/*[]")
# Not comments: a spreadsheet's #N/A, #REF! or ###, and Python's // 16.
_COMMENT = re.compile(r"(^\s*(%|//)|//(?!\s*[-\d.(])|(?<!\S)#(?!N/A|[A-Z/0]+[!?]|#+[,;\t]#)).*")
_EMPTY_ROW = re.compile(r'[\s,;|"]*|[\s|:+]*[-=]{3}[-=\s|:+]*|```\w*')
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_CELL = re.compile(rf"({_NUMBER})(?:/({_NUMBER})|\s*(%))?")
_SHAPE = re.compile(r"(\d+) ?[xX*] ?(\d+)")
_LITERAL = re.compile(
    rf"""(?:\w+\s*=\s*)? (?:\(?(?P<factor>{_NUMBER}(?:/{_NUMBER})?)\)?(?:\s*\*\s*|\ *))?
    (?:(?:\w+\.)?(?:array|tensor)\(\s*)? \[(?P<body>[^\[\]]*|(?:\s*\[[^\[\]]*\][,;]?)+\s*)\]
    (?:,\s*(?:dtype\s*=\s*)?[a-z'"][\w.'"]*)? (?:,?\s*\))?
    \s*(?:\*\s*(?P<multiplier>{_NUMBER})|/\s*(?P<divisor>{_NUMBER}))? ;?""",
    re.VERBOSE,
)
_HINT = "remove it, or, to keep it as taps, put the kernel in brackets, as in [1 2; 3 4]"


def read_kernel(path: Path) -> Array:
    if path.suffix.lower() in (".npy", ".npz"):
        return read_image(path).pixels
    try:
        return _parse_kernel(path.read_text(encoding="utf-8-sig").translate(_TO_ASCII))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV (UTF-8) or .npy") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse_kernel(text: str) -> Array:
    lines = (re.sub(r"(?<=[\d.]) */ *", "/", _COMMENT.sub("", line)) for line in text.splitlines())
    rows = {number: line for number, line in enumerate(lines, 1) if not _EMPTY_ROW.fullmatch(line)}
    titles = {number: rows.pop(number) for number in list(takewhile(lambda number: _is_title(rows[number]), rows))}
    body = "\n".join(rows.values()).strip()
    if "[" in body or (len(rows) == 1 and re.search(r"[\d.](\s+|,)[-+.\d].*;", body)):  # Or `1 2; 3 4`.
        kernel = _parse_literal(body if "[" in body else f"[{body}]")
    else:
        kernel = _parse_rows({f"line {number}": row for number, row in rows.items()})
        _validate_table(kernel, rows, header=titles[max(titles)] if titles else "")
    for number, line in titles.items():
        if any(sorted(map(int, shape)) != sorted(kernel.shape) for shape in _SHAPE.findall(line)):
            raise ValueError(f"line {number} states a size, but the kernel has shape {kernel.shape}")
    return kernel


def _is_title(line: str) -> bool:
    """A title contains no number, except the kernel's shape or numbered labels such as `c1,c2`."""
    words = re.findall(r"\w+(?: \d+)?", line)
    text = _SHAPE.sub("", line)
    unnumbered_text, label_count = re.subn(r"\b([^\W\d]+|(?i:column) )\d+\b", "", text)
    return not (
        any(map(str.isnumeric, unnumbered_text if label_count > 1 else text))
        or 3 * len(set(words)) <= 2 * len(words)  # Labels are distinct, unlike `one two one`.
        or re.search(r"\b((?i:nan|inf|pi|true|false)|[lO]+)\b|#|\[(?!\w)|\([^)]*$|[-*/]\s*$", line)
    )


def _parse_literal(text: str) -> Array:
    match = _LITERAL.fullmatch(re.sub(r'(?s)^\[\s*"\w+"\s*:(.*)]$', r"\1", text).strip())  # A JSON object.
    if not match:
        outside = re.sub(r"(?s)(np\.array\()?\[.*]\)?", "", text).strip()[:40]
        cause = f"{outside!r} outside the brackets" if outside else "the brackets"
        raise ValueError(f"cannot parse {cause}; keep one 2-D kernel per file, or use .npy")
    body = re.sub(r"(?m)^([^,;\n]*,)\s*\n", r"\1", match["body"])  # A list with one item per line is a row.
    texts = re.findall(r"\[([^]]*)", body) or re.split("[;\n]", body)
    rows = {f"row {number}": " ".join(row.split()) for number, row in enumerate(filter(str.strip, texts), 1)}
    scales = (match["factor"] or "1", f"{match['multiplier'] or 1}/{match['divisor'] or 1}")
    return _parse_rows(rows, is_literal=True) * math.prod(_parse_cell(scale, "scale") for scale in scales)


def _parse_rows(rows: dict[str, str], *, is_literal: bool = False) -> Array:
    if not rows:
        raise ValueError("found no row of numbers; write one kernel row per line, such as 1 0 -1")
    text = "\n".join(row.strip(",;| \t") for row in rows.values())
    has_decimal_commas = not is_literal and re.search(r"\S[^\S\n]+\S", text) and not re.search(r"\D,|,\D|,\S*,", text)
    delimiter = next((symbol for symbol in (";|\t" if has_decimal_commas else ";|,\t") if symbol in text), " ")
    if delimiter == " " or (delimiter == "\t" and re.search(r"\d +[-+.\d]", text)):
        table = [row.replace('"', "").split() for row in text.split("\n")]
    else:
        reader = csv.reader((row.rstrip(",;| \t") for row in rows.values()), delimiter=delimiter, skipinitialspace=True)
        table = [[cell.strip() for cell in row] for row in reader]
    while all(row[1:] and not row[0] for row in table):
        table = [row[1:] for row in table]
    # A comma may mark decimals, group thousands or separate cells.
    suspects = [cell for row in table for cell in row if re.fullmatch(r"[-+\d.]*,[\d.]+", cell)]
    if not suspects and delimiter == ",":
        is_column = re.fullmatch(r"-?0,\d+\n-?0,\d+|([-+]?\d+,\d+(\n|$)){3,}", text)
        suspects = text.split() if is_column else re.findall(r"\d+,0\d+", text)
    elif "." not in text and not all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in suspects):
        suspects = []
    if suspects:
        hint = "write decimal points, no thousands separator, and a space after each comma"
        raise ValueError(f"{suspects[0]!r} is ambiguous, as it may be one number or two; {hint}")
    first, *others = [[_parse_cell(cell, location) for cell in row] for location, row in zip(rows, table, strict=True)]
    if len(others) > 1 and not is_literal and sorted(first) == sorted([len(others), len(others[0])]):
        raise ValueError(f"{next(iter(rows))} may be the kernel's size; {_HINT}")
    for location, row in zip(rows, table, strict=True):
        if len(row) != len(first):
            raise ValueError(f"{location} has {len(row)} values, but {next(iter(rows))} has {len(first)}")
    return np.array([first, *others])


def _validate_table(kernel: Array, rows: dict[int, str], header: str) -> None:
    labels = re.findall(r'[^\s,;|"]+', header)
    header_indent, row_indent = (len(line) - len(line.lstrip(' \t,;|"')) for line in (header, rows[min(rows)]))
    has_unnamed_index = len(labels) == kernel.shape[1] - 1 and header_indent > row_indent
    has_named_index = len(labels) == kernel.shape[1] and re.fullmatch(r"(?i)index|idx|id|row|offset|no\.?", labels[0])
    if has_unnamed_index or has_named_index or _has_index_column(kernel):
        raise ValueError(f"the first column may be an index column; {_HINT}")
    if _has_index_column(kernel.T) and not re.match(r"\W*0\.0\W+1\b(?!\.)", rows[min(rows)]):  # `0.0,1` is taps.
        raise ValueError(f"line {min(rows)} may be column labels; {_HINT}")
    block_starts = [number for number in rows if number - 1 not in rows]
    if kernel.shape[0] != kernel.shape[1] and 1 < len(block_starts) < len(rows):
        raise ValueError(f"line {block_starts[1]} may start a second kernel; {_HINT}")


def _has_index_column(matrix: Array) -> bool:
    """An index counts up by 1, but so may the taps of a symmetric or separable kernel, or of `1 2 3; 4 5 6`."""
    index = matrix[1:, 0] if len(matrix) > 3 and matrix[0, 0] == 0 else matrix[:, 0]  # 0 may be a header's corner.
    is_index = (np.diff(index) == 1).all() and (len(index) > 2 or index[0] in (0, 1))
    is_symmetric = matrix.shape == matrix.T.shape and (abs(matrix) == abs(np.flip(matrix))).all()
    is_sequence = (np.diff(np.sort(abs(matrix), axis=None)) == 1).all()
    return bool(is_index and not is_symmetric and not is_sequence and np.linalg.matrix_rank(matrix) > 1)


def _parse_cell(cell: str, location: str) -> float:
    match = _CELL.fullmatch(cell.replace(",", "."))
    divisor = float(match[2] or (100 if match[3] else 1)) if match else 0
    if match and divisor and math.isfinite(value := float(match[1]) / divisor):
        return value
    description = repr(cell[:40]) if cell else "an empty cell"
    raise ValueError(f"{location}: {description} is not a finite number; start a comment line with #")
