"""`pyconv filter`, end to end."""

import os
import subprocess
import sys

import numpy as np
import pytest

from pyconv import filters
from pyconv.cli import main
from pyconv.cli._images import read_image

Image = pytest.importorskip("PIL.Image")
ImageOps = pytest.importorskip("PIL.ImageOps")
imagecodecs = pytest.importorskip("imagecodecs")
tifffile = pytest.importorskip("tifffile")

RGBA = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)
RGB = RGBA[..., :3].copy()
GRAY = RGBA[..., 0].copy()
RGBA_16_BIT = np.random.default_rng(1).integers(0, 65536, (20, 30, 4), np.uint16)
STEP_EDGES = np.repeat(np.array([[10, 110, 60]], np.uint8), 4, 1).repeat(6, 0)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_pixels(path):
    return read_image(path).pixels


def save_image(name, pixels, **options):
    if name.endswith(".npy"):
        np.save(name, pixels)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, pixels, **options)
    elif pixels.dtype == np.uint16:
        imagecodecs.imwrite(name, np.ascontiguousarray(pixels))
    else:
        Image.fromarray(pixels).save(name, **options)
    return name


def run_filter(source, target, options):
    assert main(["filter", source, target, *options.split()]) == 0
    return read_pixels(target)


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.npy"])
@pytest.mark.parametrize("pixels", [GRAY, RGB, RGBA, RGBA_16_BIT[..., 0], RGBA_16_BIT[..., :3], RGBA_16_BIT])
def test_reads_full_bit_depth(name, pixels):
    result = read_pixels(save_image(name, pixels))
    assert result.dtype == pixels.dtype
    np.testing.assert_array_equal(result, pixels)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.gif"])
def test_palette_becomes_rgb(name):
    image = Image.fromarray(RGB).quantize(16)
    image.save(name)
    result = read_pixels(name)
    np.testing.assert_array_equal(result >> 8 if name == "a.tif" else result, image.convert("RGB"))


def test_palette_transparency_is_alpha():
    image = Image.fromarray(RGB).quantize(16)
    image.save("a.png", transparency=3)
    np.testing.assert_array_equal(read_pixels("a.png")[..., 3] == 0, np.asarray(image) == 3)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_becomes_rgb(name):
    Image.new("RGB", (16, 8), (200, 100, 0)).convert("CMYK").save(name)
    np.testing.assert_allclose(read_pixels(name), np.broadcast_to([200, 100, 0], (8, 16, 3)), atol=2)


def test_tiff_variants():
    planes = RGB.transpose(2, 0, 1)
    np.testing.assert_array_equal(
        read_pixels(save_image("a.tif", planes, photometric="rgb", planarconfig="separate")), RGB
    )
    np.testing.assert_array_equal(read_pixels(save_image("a.tif", RGB, compression="lzw")), RGB)
    np.testing.assert_array_equal(read_pixels(save_image("a.tif", GRAY, photometric="miniswhite")), 255 - GRAY)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_one_bit_images(name):
    Image.fromarray(GRAY > 99).save(name)
    np.testing.assert_array_equal(run_filter(name, "b.png", "-f box --size 1"), (GRAY > 99) * 255)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "cmyk.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).convert("CMYK" if "cmyk" in name else "RGB").save(name, exif=exif)
    with open(name, "rb") as file, Image.open(file) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    assert expected.shape == ((20, 30, 3) if orientation < 5 else (30, 20, 3))
    np.testing.assert_array_equal(run_filter(name, "b.png", "-f box --size 1"), expected)


@pytest.mark.parametrize("target", ["b.npy", "b.tif"])
@pytest.mark.parametrize(
    ("options", "function"),
    [
        ("-f sobel", filters.sobel),
        ("-f sobel --axis x", lambda image, **options: filters.sobel(image, 1, **options)),
        ("-f scharr --axis y", lambda image, **options: filters.scharr(image, 0, **options)),
        ("--filter Prewitt", filters.prewitt),
        (
            "-f laplace --padding-mode zeros",
            lambda image, **options: filters.laplace(image, padding_mode="zeros", **options),
        ),
        ("-f gaussian --sigma 2.5", lambda image, **options: filters.gaussian(image, 2.5, **options)),
        ("-f box", lambda image, **options: filters.box(image, 3, **options)),
        ("-f gaussian --sigma 0,2.5", lambda image, **options: filters.gaussian(image, (0, 2.5), **options)),
        ("-f gaussian --sigma 1.5x.5", lambda image, **options: filters.gaussian(image, (1.5, 0.5), **options)),
        ("-f box --size 2X7", lambda image, **options: filters.box(image, (2, 7), **options)),
        ("-f maximum", lambda image, **options: filters.maximum(image, 3, **options)),
        ("-f minimum --size (5,1)", lambda image, **options: filters.minimum(image, (5, 1), **options)),
    ],
)
def test_npy_and_tiff_store_exact_results(target, options, function):
    np.testing.assert_array_equal(run_filter(save_image("a.png", GRAY), target, options), function(GRAY))
    np.testing.assert_array_equal(run_filter(save_image("a.png", RGB), target, options), function(RGB, channel_axis=-1))


def test_kernel_files(directory, capsys):
    kernel = np.array([[1, 2, 3], [4, 5, 7]])
    (directory / "k.txt").write_text("[1 2 3; 4 5 7]\n")
    for name in ("k.txt", save_image("k.npy", kernel)):
        assert_close(
            run_filter(save_image("a.png", RGB), "b.npy", f"-k {name}"),
            filters.correlate(RGB, kernel / 1, channel_axis=2),
        )
        assert "2x3 kernel with sum 22" in capsys.readouterr().out
    assert_close(
        run_filter(save_image("a.png", GRAY), "b.npy", "-k k.txt --convolve"), filters.convolve(GRAY, kernel / 1)
    )


def test_edges_are_scaled_for_display(directory):
    save_image("a.png", STEP_EDGES)
    assert run_filter("a.png", "b.png", "-f sobel")[0].tolist() == [0, 0, 0, 255, 255, 0, 0, 128, 128, 0, 0, 0]
    signed = [128, 128, 128, 255, 255, 128, 128, 64, 64, 128, 128, 128]
    assert run_filter("a.png", "b.png", "-f sobel --axis x")[0].tolist() == signed
    (directory / "k.txt").write_text("-1 0 1")
    assert run_filter("a.png", "b.png", "-k k.txt")[0].tolist() == signed
    np.testing.assert_allclose(run_filter("a.png", "b.jpg", "-k k.txt")[0], signed, atol=6)
    assert not run_filter(save_image("flat.png", GRAY * 0 + 7), "b.png", "-f sobel").any()


def test_smoothing_preserves_gray_levels(directory):
    (directory / "k.txt").write_text("1 1 1\n" * 3)
    for options in ("-f box", "-k k.txt"):
        np.testing.assert_allclose(
            run_filter(save_image("a.png", GRAY), "b.png", options), filters.box(GRAY, 3), atol=0.5
        )
    result_16_bit = run_filter(save_image("a.png", RGBA_16_BIT[..., :3]), "b.png", "-f box")
    assert result_16_bit.dtype == np.uint16
    np.testing.assert_allclose(result_16_bit, filters.box(RGBA_16_BIT[..., :3], 3, channel_axis=2), atol=0.52)
    assert np.ptp(run_filter(save_image("a.png", np.full((8, 8), 100 * 257, np.uint16)), "b.jpg", "-f box") - 100) == 0


@pytest.mark.parametrize(
    ("values", "levels"),
    [([0, 0.2, 0.6], [0, 51, 153]), ([3, 50, 200], [3, 50, 200]), ([-500, -300, 500], [0, 51, 255])],
)
def test_float_value_range_is_inferred(values, levels):
    assert run_filter(save_image("a.npy", np.array([values], float)), "b.png", "-f box --size 1").tolist() == [levels]


def test_nan_does_not_affect_scaling():
    image = STEP_EDGES.astype(float)
    image[5, 0] = np.nan
    result = run_filter(save_image("a.npy", image), "b.png", "-f sobel")
    assert result[0].max() == 255
    assert result[5, 0] == 0


@pytest.mark.parametrize("pixels", [RGBA, RGBA[..., 2:].copy(), RGBA_16_BIT])
def test_alpha_is_copied(pixels):
    save_image("a.png", pixels)
    for target in ("b.png", "b.tif", "b.npy"):
        np.testing.assert_array_equal(run_filter("a.png", target, "-f sobel")[..., -1], pixels[..., -1])
    assert_close(read_pixels("b.tif")[..., :-1], filters.sobel(pixels[..., :-1], channel_axis=2))
    np.testing.assert_array_equal(run_filter("b.tif", "c.npy", "-f box")[..., -1], pixels[..., -1])
    assert run_filter("a.png", "b.jpg", "-f sobel").shape == ((20, 30, 3) if pixels.shape[2] == 4 else (20, 30))


@pytest.mark.parametrize("pixels", [GRAY, RGB, RGBA_16_BIT[..., :3]])
def test_smoothing_to_png_is_integer_result_of_filter(pixels):
    result = run_filter(save_image("a.png", pixels), "b.png", "-f gaussian --sigma 1.5")
    np.testing.assert_array_equal(result, filters.gaussian(pixels, 1.5, axes=(0, 1), dtype=pixels.dtype), strict=True)
    np.testing.assert_allclose(result, filters.gaussian(pixels, 1.5, axes=(0, 1), dtype="f8"), rtol=0, atol=0.75)


@pytest.mark.parametrize("target", ["b.npy", "b.tif"])
@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i2", "i8", "f2", "f8"])
def test_extrema_keep_dtype(dtype, target):
    save_image("a.npy", np.array([[0, 0, 1, 1, 1, 0, 0]] * 2, dtype))
    for name, row in ("maximum", [0, 1, 1, 1, 1, 1, 0]), ("minimum", [0, 0, 0, 1, 0, 0, 0]):
        result = run_filter("a.npy", target, f"-f {name}")
        assert result.tolist() == [row] * 2
        assert result.dtype == dtype


@pytest.mark.parametrize(("dtype", "stored_dtype"), [(bool, np.uint8), (np.longdouble, np.float64)])
def test_tiff_converts_unsupported_dtypes(dtype, stored_dtype):
    result = run_filter(save_image("a.npy", np.array([0, 0, 0, 1], dtype)), "b.tif", "-f maximum")
    np.testing.assert_array_equal(result, np.array([0, 0, 1, 1], stored_dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "low", "high", "levels"),
    [("u1", 3, 200, (3, 200)), (">u2", 3, 999, (3, 999)), ("?", 0, 1, (0, 255)), ("f2", -6e4, 6e4, (0, 255))],
)
def test_extrema_are_scaled_for_display(dtype, low, high, levels):
    save_image("a.npy", np.array([[low, low, high]], dtype))
    assert run_filter("a.npy", "b.png", "-f maximum").tolist() == [[levels[0], levels[1], levels[1]]]


def test_infinities_saturate_for_display():
    save_image("a.npy", np.array([[-np.inf, np.inf, np.nan, 0.2]]))
    assert run_filter("a.npy", "b.png", "-f minimum --size 1").tolist() == [[0, 255, 0, 51]]


@pytest.mark.parametrize("target", ["b.png", "b.tif"])
@pytest.mark.parametrize(("name", "colors"), [("maximum", [255, 90, 90, 0]), ("minimum", [255, 40, 40, 0])])
def test_extrema_ignore_transparent_pixels(name, colors, target):
    pixels = np.array([[[255, 0], [40, 255], [90, 7], [0, 0]]], np.uint8)
    result = run_filter(save_image("a.png", pixels), target, f"-f {name}")
    assert result[0].T.tolist() == [colors, [0, 255, 7, 0]]
    assert result.dtype == np.uint8


def test_per_axis_values_follow_array_order(capsys):
    volume = np.zeros((5, 7, 9), np.uint8)
    volume[2, 3, 4] = 1
    result = run_filter(save_image("a.npy", volume), "b.npy", "-f maximum --size 1,3,5")
    assert result.sum() == result[2, 2:5, 2:7].sum() == 15
    assert "maximum with size z=1 y=3 x=5" in capsys.readouterr().out
    np.testing.assert_array_equal(run_filter(save_image("a.tif", volume), "b.tif", "-f maximum --size 3x5"), result)


@pytest.mark.parametrize(
    ("options", "message"),
    [("-f box --size 2.5", "--size: expected integers"), ("-f gaussian --sigma 1,,2", "--sigma: expected numbers")],
)
def test_malformed_numbers_are_usage_errors(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["filter", "a.png", "b.png", *options.split()])
    assert message in capsys.readouterr().err


def test_signals_volumes_and_stacks(directory):
    volume = np.random.default_rng(2).normal(size=(5, 6, 7))
    (directory / "k.txt").write_text("1\n2\n4\n")
    assert_close(
        run_filter(save_image("a.npy", volume[0, 0]), "b.npy", "-k k.txt"), filters.correlate(volume[0, 0], [1, 2, 4])
    )
    assert_close(run_filter(save_image("a.npy", volume), "b.tif", "-f sobel --axis z"), filters.sobel(volume, 0))
    assert_close(run_filter("a.npy", "b.npy", "-k k.txt"), filters.correlate(volume, [[[1], [2], [4]]]))
    per_plane = filters.gaussian(volume, 1, channel_axis=0)
    assert_close(run_filter("a.npy", "b.npy", "-f gaussian --channel-axis first"), per_plane)
    assert_close(run_filter(save_image("a.tif", volume), "b.tif", "-f gaussian"), per_plane)
    assert_close(run_filter("a.tif", "b.tif", "-f gaussian --channel-axis none"), filters.gaussian(volume, 1))
    assert_close(run_filter("a.npy", "b.tif", "-f box --channel-axis last"), filters.box(volume, 3, channel_axis=2))
    assert_close(run_filter(save_image("a.npy", RGBA), "b.npy", "-f box"), filters.box(RGBA, 3, channel_axis=2))
    assert_close(run_filter(save_image("a.npy", RGBA[..., :1]), "b.tif", "-f box")[..., 0], filters.box(GRAY, 3))
    assert (
        run_filter(save_image("a.npy", RGB.transpose(2, 0, 1)), "b.png", "-f box --size 1 --channel-axis first") == RGB
    ).all()


def assert_fails(command, message, directory, capfd):
    """Asserts exit status 1, a one-line error that contains `message`, and an unchanged `directory`."""
    (directory / "old.png").write_bytes(b"original")
    original_contents = {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    names = sorted(directory.iterdir())
    assert main(["filter", *command.split()]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("pyconv: error: ")
    assert message in line
    assert sorted(directory.iterdir()) == names
    assert all(path.read_bytes() == content for path, content in original_contents.items())


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", RGB),
        ("a.png", RGBA_16_BIT),
        ("a.jpg", RGB),
        ("a.tif", RGB),
        ("a.tif", RGBA_16_BIT[..., None]),
        ("a.npy", RGB),
    ],
)
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.1, 0.5, 0.9])
def test_truncated_input_is_rejected(name, pixels, kept_fraction, directory, capfd):
    path = directory / save_image(name, pixels)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    assert_fails(f"{name} old.png -f sobel", f"cannot read {name}", directory, capfd)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("missing.png old.png -f sobel", "missing.png: No such file"),
        (". old.png -f sobel", "directory"),
        ("a.png old.png -k missing.txt", "missing.txt: No such file"),
        ("a.png old.png -k a.png", "not UTF-8 text"),
        ("a.png old.png -k volume.npy", "has more axes than the 2-D image"),
        ("a.png old.png -k complex.npy", "real numbers"),
        ("a.png b.xyz -f sobel", "must end in"),
        ("a.png missing/b.png -f sobel", "cannot write missing/b.png"),
        ("a.png old.png -f sobel --sigma 2", "--sigma applies only to gaussian"),
        ("a.png old.png -f sobel --axis z", "--axis z"),
        ("a.png old.png -f gaussian --sigma -1", "sigma"),
        ("a.png old.png -f gaussian --sigma 1,nan", "sigma is nan"),
        ("a.png old.png -f gaussian --sigma 1,2,3", "--sigma has 3 values, expected one, or one per axis of the 2-D"),
        ("volume.npy b.npy -f box --size 3,3", "3-D image (z,y,x)"),
        ("a.png old.png -f minimum --size 3,0", "size is 0"),
        ("a.png old.png -f gaussian --size 3", "--size applies only to box, maximum, minimum"),
        ("volume.npy old.png -f sobel", "write .npy or .tif"),
        ("complex.npy old.png -f sobel", "complex"),
        ("pickle.npy old.png -f sobel", "cannot read pickle.npy"),
    ],
)
def test_invalid_arguments_are_rejected(command, message, directory, capfd):
    save_image("a.png", GRAY)
    save_image("volume.npy", np.ones((5, 5, 5)))
    save_image("complex.npy", GRAY * 1j)
    save_image("pickle.npy", GRAY.astype(object))
    assert_fails(command, message, directory, capfd)


def test_partial_write_keeps_existing_output(directory):
    save_image("a.npy", np.ones((200, 200)))
    (directory / "b.npy").write_bytes(b"original")
    code = (
        "import resource, sys; from pyconv.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))\n"
        "sys.exit(main('filter a.npy b.npy -f box'.split()))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("pyconv: error: cannot write b.npy")
    assert (directory / "b.npy").read_bytes() == b"original"
    assert sorted(os.listdir()) == ["a.npy", "b.npy"]


def test_overwriting_in_place_keeps_links_and_permissions(directory):
    os.chmod(save_image("a.npy", GRAY), 0o640)
    os.symlink("a.npy", "link.npy")
    run_filter("link.npy", "link.npy", "-f box")
    assert_close(np.load("a.npy"), filters.box(GRAY, 3))
    assert (directory / "link.npy").is_symlink()
    assert os.stat("a.npy").st_mode & 0o777 == 0o640


def test_missing_library_names_the_extra(directory, capfd, monkeypatch):
    save_image("a.png", GRAY)
    save_image("a.npy", GRAY)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert_fails("a.png old.png -f sobel", "'images' extra", directory, capfd)
    assert_close(run_filter("a.npy", "b.npy", "-f sobel"), filters.sobel(GRAY))
