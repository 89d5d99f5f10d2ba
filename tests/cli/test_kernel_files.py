"""Kernel files: typed tables, spreadsheet exports and array literals."""

import numpy as np
import pytest

from pyconv.cli._kernels import read_kernel

KERNEL = [[0.25, 0, -0.25], [0.5, 0, -1.5]]


@pytest.fixture
def parse_content(tmp_path):
    def parse(content):
        path = tmp_path / "kernel.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_kernel(path).tolist()

    return parse


@pytest.mark.parametrize(
    "content",
    [
        "0.25 0 -0.25\n0.5 0 -1.5",
        "\n  .25   +0  -2.5E-1\r\n\r\n\t.5 0. -1.5  \r\n\r\n",
        "0.25,0,-0.25\r0.5,0,-1.5\r",
        "0.25, 0, -0.25,\n0.5, 0, -1.5\n",
        "\ufeff0.25\t0\t-0.25\n0.5\t0\t-1.5\n",
        '"0.25","0","-0.25"\n"0.5","0","-1.5"\n',
        "0,25;0;-0,25\n0,5;0;-1,5\n",
        "sep=;\n0,25;0;-0,25\n0,5;0;-1,5\n",
        "0,25\t0\t-0,25\n0,5\t0\t-1,5\n",
        "0,25 0 -0,25\n0,5 0 -1,5\n",
        '"0,25",0,"-0,25"\n"0,5",0,"-1,5"\n',
        ",,,,\n,0.25,0,-0.25,\n,,,,\n,0.5,0,-1.5,\n",
        "1/4 0 -1/4\n1 / 2 0 -3/2\n",
        "25% 0% -25%\n50% 0% -150%\n",
        "0.25\u00a00\u00a0\u22120.25\n0.5 0 \u20131.5\n",
        "# Edges, v2\n0.25 0 -0.25  # top\n// bottom\n0.5 0 -1.5\n",
        "# gr\u00f6\u00dfer\n0.25 0 -0.25\n0.5 0 -1.5\n",
        "```text\n0.25 0 -0.25\n0.5 0 -1.5\n```",
        "c1;c2;c3\n0.25;0;-0.25\n0.5;0;-1.5\n",
        "Edges [normalized]\n=====\n\n0.25 0 -0.25\n0.5 0 -1.5\n",
        "K = (1/4) * np.array([[1, 0, -1], [2, 0, -6]], np.float32)",
        "Sobel 2 x 3,,\n\nleft,centre,right\n0.25,0,-0.25\n0.5,0,-1.5\n",
        "| a | b | c |\n|---|---|---|\n| 0.25 | 0 | -0.25 |\n| 0.5 | 0 | -1.5 |\n",
        "[[0.25, 0, -0.25], [0.5, 0, -1.5]]",
        '[["0.25", "0", "-0.25"], ["0.5", "0", "-1.5"]]',
        "\uff10\uff0e\uff12\uff15\uff0c0\uff0c\uff0d0.25\n0.5,0,-1.5",
        "[[ 0.25  0.   -0.25]\n [ 0.5   0.   -1.5 ]]",
        '{"kernel": [\n [\n  0.25,\n  0,\n  -0.25\n ],\n [\n  0.5,\n  0,\n  -1.5\n ]\n]}',
        "import numpy as np\nk = np.array([[1, 0, -1],\n [2, 0, -6]], dtype=np.float32) / 4",
        "1/4 * [1 0 -1; 2 0 -6];",
        "1. / 4 * np.array([[1, 0, -1], [2, 0, -6]])",
        "COLUMN 1,COLUMN 2,COLUMN 3\n0.25,0,-0.25\n0.5,0,-1.5\n",
        "k = [1 0 -1\n     2 0 -6] * 0.25",
        "{{0.25, 0, -0.25}, {0.5, 0, -1.5}}",
        "0.25 0 -0.25; 0.5 0 -1.5",
        "0.25,0,-0.25;0.5,0,-1.5",
        "0.25 0 -0.25;\n0.5 0 -1.5;\n",
    ],
)
def test_equivalent_notations(parse_content, content):
    assert parse_content(content) == KERNEL


def test_rows_columns_and_small_matrices(parse_content):
    assert (
        parse_content("1 2 1")
        == parse_content("1;2;1")
        == parse_content("1,2,1")
        == parse_content("[1, 2, 1]")
        == [[1, 2, 1]]
    )
    assert parse_content("1\n2\n1") == parse_content("[1; 2; 1]") == [[1], [2], [1]]
    assert parse_content("1,0\n0,-1") == [[1, 0], [0, -1]]
    assert parse_content("2") == [[2]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0 1 2\n-1 0 1\n-2 -1 0", [[0, 1, 2], [-1, 0, 1], [-2, -1, 0]]),
        ("0 -1 -2\n1 0 -1\n2 1 0", [[0, -1, -2], [1, 0, -1], [2, 1, 0]]),
        ("1 2 3\n2 4 6\n3 6 9", [[1, 2, 3], [2, 4, 6], [3, 6, 9]]),
        ("1 2\n3 4\n5 6", [[1, 2], [3, 4], [5, 6]]),
        ("1 0 -1\n2 0 -2", [[1, 0, -1], [2, 0, -2]]),
        ("-1 0 1\n-3 0 3\n-3 0 3\n-1 0 1", [[-1, 0, 1], [-3, 0, 3], [-3, 0, 3], [-1, 0, 1]]),
        ("0 1\n1 0", [[0, 1], [1, 0]]),
        ("1,1\n1,1", [[1, 1], [1, 1]]),
        ("1 2 1\n2 4 2\n\n1 2 1", [[1, 2, 1], [2, 4, 2], [1, 2, 1]]),
        ("Binomial kernel\n1 2 1", [[1, 2, 1]]),
        ("0.0,1,2\n3,9,3", [[0, 1, 2], [3, 9, 3]]),
        ("[2 2; 1 0; 0 -1]", [[2, 2], [1, 0], [0, -1]]),
        ("# 2 2\n1 0\n0 -1", [[1, 0], [0, -1]]),
        ("[1 2; 3 4]", [[1, 2], [3, 4]]),
        ("1 2\n3 4", [[1, 2], [3, 4]]),
        ("[0 5 6; 1 7 8]", [[0, 5, 6], [1, 7, 8]]),
        ("[\n  1,\n  2,\n  1\n]", [[1, 2, 1]]),
    ],
)
def test_taps_are_not_mistaken_for_labels(parse_content, content, expected):
    assert parse_content(content) == expected


ORDINARY_KERNELS = {
    "box": np.ones((3, 2)),
    "binomial": np.outer([1, 2, 1], [1, 4, 6, 4, 1]),
    "sobel": np.outer([1, 2, 1], [-1, 0, 1]),
    "sobel_5x5": np.outer([1, 4, 6, 4, 1], [-1, -2, 0, 2, 1]),
    "diagonal_sobel": [[0, 1, 2], [-1, 0, 1], [-2, -1, 0]],
    "prewitt": np.outer([1, 1, 1], [-1, 0, 1]),
    "prewitt_5x5": np.outer(np.ones(5), [-2, -1, 0, 1, 2]),
    "scharr": np.outer([3, 10, 3], [-1, 0, 1]),
    "roberts": [[0, 1], [-1, 0]],
    "difference": [[0, 1], [0, -1]],
    "laplace": [[0, 1, 0], [1, -4, 1], [0, 1, 0]],
    "emboss": [[-2, -1, 0], [-1, 1, 1], [0, 1, 2]],
    "kirsch": [[5, 5, 5], [-3, 0, -3], [-3, -3, -3]],
    "sequence": [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
    "sequence_from_zero": [[0, 1, 2], [3, 4, 5], [6, 7, 8]],
}


def format_table(rows, separator):
    return "\n".join(separator.join(f"{value:g}" for value in row) for row in rows)


@pytest.mark.parametrize("separator", [" ", "\t", ", ", ";"])
@pytest.mark.parametrize("name", ORDINARY_KERNELS)
def test_ordinary_kernels_are_accepted_in_every_orientation(parse_content, name, separator):
    for rotation_count in range(4):
        rotated = np.rot90(np.array(ORDINARY_KERNELS[name], int), rotation_count)
        for kernel in (rotated, rotated.T, -rotated):
            assert parse_content(format_table(kernel, separator)) == kernel.tolist()


@pytest.mark.parametrize("separator", [" ", "\t", ", ", ";"])
@pytest.mark.parametrize("name", ORDINARY_KERNELS)
def test_size_line_is_rejected(parse_content, name, separator):
    kernel = np.array(ORDINARY_KERNELS[name])
    for size in (kernel.shape, kernel.shape[::-1]):
        with pytest.raises(ValueError, match=r"line 2 may be the kernel's size; remove it, or.* in brackets"):
            parse_content("Title\n" + format_table([size, *kernel], separator))


def test_numpy_files(tmp_path):
    kernel = np.random.default_rng(0).normal(size=(3, 5))
    np.savetxt(tmp_path / "k.csv", kernel, delimiter=",", header="3 5")
    np.save(tmp_path / "k.npy", kernel)
    for name in ("k.csv", "k.npy"):
        np.testing.assert_array_equal(read_kernel(tmp_path / name), kernel)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row of numbers"),
        ("just words", "no row of numbers"),
        ("1 2 3\n\n4 5", "line 3 has 2 values, but line 1 has 3"),
        ("l 0 -1\n2 0 -2", "line 1: 'l' is not"),
        ("1,,3\n4,5,6", "line 1: an empty cell"),
        ("1\t\t3\n4\t5\t6", "line 1"),
        ("#N/A,2,3\n4,5,6", "'#N/A' is not"),
        ("1 2\nnan nan", "line 2: 'nan' is not"),
        ("1 2\n1/0 1e999", "line 2: '1/0' is not"),
        ("1 2\nO O\n3 4", "line 2: 'O' is not"),
        ("0,1,2\n1,0,-1\n2,0,-2\n1,0,-1", "column labels"),
        (",0,1\n0,5,6\n1,7,8", "line 1: an empty cell"),
        ("0,25\n0,5\n0,25", "one number or two"),
        ("0,25;0,5;0,25", "one number or two"),
        ("1,000;2\n3;4", "'1,000' is ambiguous"),
        ("1.000;2,5\n3;4", "'2,5' is ambiguous"),
        ("[[1, 2], [3, 4]", "brackets"),
        ("np.array([[1, 2], [3, 4]]).T", "'.T' outside the brackets"),
        ("-[[1, 2], [3, 4]]", "outside the brackets"),
        ("[[[1, 2]], [[3, 4]]]", ".npy"),
        ("1 2 1".encode("utf-16"), "UTF-8"),
        ("# gr\u00f6\u00dfer\n1 2 1".encode("latin-1"), "UTF-8"),
        ("1,000", "one number or two"),
        # Lines that may carry a number.
        ("scale: 0.25\n1 2 1", "line 1: 'scale:' is not"),
        ("x8\n1 2 1", "line 1: 'x8' is not"),
        ("1 2 1\ndivide by four", "line 2: 'divide' is not"),
        ("\u00bc \u00bd \u00bc\n1 2 1", "line 1: '\u00bc' is not"),
        ("one two one\n2 4 2", "line 1: 'one' is not"),
        ("TRUE,FALSE\n1,0", "line 1: 'TRUE' is not"),
        ("l\n2\n1", "line 1: 'l' is not"),
        ("-,-,-\n1,2,1", "line 1: '-' is not"),
        ("###,###\n1,2", "line 1: '###' is not"),
        ("np.array([[4, 8]]) // 4", "'// 4' outside the brackets"),
        ("np.transpose(\n[[1, 2]])", "outside the brackets"),
        ("[0,5 0,25]", "'5 0' is not"),
        ("Sobel 3x3\n1 0 -1\n2 0 -2", "line 1 states a size"),
        ("3\n[1 2 1]", "'3' outside the brackets"),
        ("2 2\n[[1, 0], [0, -1]]", "'2 2' outside the brackets"),
        ("2,2\n1,0\n0,-1", "line 1 may be the kernel's size"),
        ("3,3,\n1,2,1\n2,4,2\n1,2,1", "line 1 may be the kernel's size"),
        # Index columns and column labels.
        ("0,1,-1\n1,2,-2\n2,1,-1", "index column"),
        ("1,1,-1\n2,2,-2\n3,1,-1", "index column"),
        ("1,1,2,1\n2,-1,-2,-1", "index column"),
        ("0,1,2\n1,0,-1\n1,0,-1", "line 1 may be column labels"),
        ("1,2,3\n1,2,1", "line 1 may be column labels"),
        ("1,2,3\n-1,0,1\n-1,0,1\n-1,0,1", "line 1 may be column labels"),
        ("0,5,6\n1,7,8", "index column"),
        ("1;5\n2;9\n3;5", "index column"),
        ("-1 5\n0 9\n1 5", "index column"),
        (",a,b\n10,1,2\n20,3,5\n30,1,1", "index column"),
        ("   a  b  c\n0  1  2  1", "index column"),
        ("Index,a,b\n0,1,2\n1,3,5\n2,1,1", "index column"),
        ("0,0,1,2\n0,1,2,1\n1,2,4,2\n2,1,2,1", "index column"),
        ("0,1,2,3\n1,1,2,1\n2,2,4,2\n3,1,2,1", "index column"),
        ("0,1,2\n1,2,1", "index column"),
        ("0,1,2\n3,9,3", "line 1 may be column labels"),
        ("1,2,3\n1,0,-1\n2,0,-2\n1,0,-1", "line 1 may be column labels"),
        ("-2,-1,0,1,2\n1,4,6,4,1", "line 1 may be column labels"),
        # Second kernels.
        ("1 0\n0 -1\n\n0 1\n-1 0", "line 4 may start a second kernel"),
        ("# x\n1 0\n0 -1\n# y\n0 1\n-1 0", "line 5 may start a second kernel"),
        ("Gx\n1 2 1\nGy\n1 0 -1", "line 3: 'Gy' is not"),
        ("1\t0\t\t0\t1\n0\t-1\t\t-1\t0", "line 1: an empty cell"),
        ("a = [1, 2, 1]\nb = [1, 0, -1]", "one 2-D kernel"),
        ("[[1, 0], [0, -1]]\n[[0, 1], [-1, 0]]", "one 2-D kernel"),
        ('{"x": [1, 2, 1], "y": [1, 0, -1]}', "one 2-D kernel"),
    ],
)
def test_invalid_or_ambiguous_text_is_rejected(parse_content, content, message):
    with pytest.raises(ValueError, match=r"kernel\.txt") as error:
        parse_content(content)
    assert message in str(error.value)
