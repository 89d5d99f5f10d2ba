"""Every page, color space, bit depth and alpha channel is read correctly, or the file is rejected with the cause."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from pyconv import filters
from pyconv.cli import main
from pyconv.cli._images import read_image

Image = pytest.importorskip("PIL.Image")
ImageCms = pytest.importorskip("PIL.ImageCms")
imagecodecs = pytest.importorskip("imagecodecs")
tifffile = pytest.importorskip("tifffile")

STACK = np.random.default_rng(0).integers(0, 256, (6, 16, 32), np.uint8)
RGBA = np.random.default_rng(1).integers(0, 256, (16, 32, 4), np.uint8)
RGB = RGBA[..., :3].copy()
GRAY = STACK[0]
IDENTITY = "-f box --size 1"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_filter(source, target, options=IDENTITY):
    assert main(["filter", source, target, *options.split()]) == 0
    return read_image(target).pixels


def assert_rejected(name, message):
    with pytest.raises(ValueError, match=f"cannot read {name}: .*{message}"):
        read_image(name)


def append_pages(pages, **options):
    for page in pages:
        tifffile.imwrite("a.tif", page, append="force", **options)


def save_frames(name, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(name, save_all=True, append_images=others)


def write_png(samples, *, bit_count, color_type, **chunks):
    """Writes one row of packed samples, at bit depths that no installed encoder combines with tRNS."""
    bits = "".join(f"{sample:0{bit_count}b}" for sample in np.ravel(samples))
    row = int(bits, 2).to_bytes(len(bits) // 8)
    header = struct.pack(">IIBBBBB", len(samples), 1, bit_count, color_type, 0, 0, 0)
    content = b"\x89PNG\r\n\x1a\n"
    for name, data in {"IHDR": header, **chunks, "IDAT": zlib.compress(b"\0" + row), "IEND": b""}.items():
        content += len(data).to_bytes(4) + name.encode() + data + zlib.crc32(name.encode() + data).to_bytes(4)
    Path("a.png").write_bytes(content)


@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"imagej": True, "truncate": True}, {"truncate": True}, {"ome": True}, {"bigtiff": True}],
)
def test_hyperstack_keeps_its_axes(options):
    hyperstack = STACK.reshape(3, 2, 16, 32)
    tifffile.imwrite("a.tif", hyperstack, **options)
    assert_array_equal(run_filter("a.tif", "a.tif"), hyperstack)


@pytest.mark.parametrize("pages", [STACK, np.stack([RGBA, RGBA[::-1]])])
def test_each_series_becomes_a_page(pages):
    append_pages(pages)
    assert_array_equal(run_filter("a.tif", "a.tif"), pages)


@pytest.mark.parametrize("channel_count", [3, 5])
def test_declared_channel_axis_is_not_filtered(channel_count):
    pixels = STACK[:channel_count].transpose(1, 2, 0)
    tifffile.imwrite("a.tif", pixels, metadata={"axes": "YXC"})
    assert_array_equal(run_filter("a.tif", "b.npy", "-f sobel"), filters.sobel(pixels, channel_axis=-1))


def test_signal_round_trips_through_tiff():
    np.save("a.npy", GRAY[0])
    assert_array_equal(run_filter("a.npy", "b.tif"), GRAY[0].astype(np.float32), strict=True)


def test_ome_positions_become_pages():
    with tifffile.TiffWriter("a.tif", ome=True) as writer:
        writer.write(STACK[:2])
        writer.write(STACK[2:], photometric="minisblack")
    assert_array_equal(run_filter("a.tif", "a.tif"), STACK)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {}])
def test_pages_that_metadata_omits_are_read(options):
    tifffile.imwrite("a.tif", STACK[:2], **options)
    append_pages(STACK[2:], metadata=None)
    assert_array_equal(read_image("a.tif").pixels, STACK)


def test_pages_keep_their_order_and_their_own_tags():
    options = [{}, {"compression": "lzw"}, {"description": "third"}, {"photometric": "miniswhite"}]
    for page, page_options in zip(STACK, [*options, {"extratags": [(274, "H", 1, 3)]}, {}], strict=True):
        append_pages([page], metadata=None, **page_options)
    assert_array_equal(read_image("a.tif").pixels, [*STACK[:3], 255 - STACK[3], STACK[4, ::-1, ::-1], STACK[5]])


def test_pages_keep_their_own_palettes():
    colormaps = np.random.default_rng(2).integers(0, 65536, (2, 3, 256), np.uint16)
    for colormap in colormaps:
        append_pages([GRAY], colormap=colormap, metadata=None)
    assert_array_equal(read_image("a.tif").pixels, [colormap.T[GRAY] for colormap in colormaps])


@pytest.mark.parametrize("subifd_count", [0, 1])
def test_reduced_resolutions_are_not_pages(subifd_count):
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(STACK, subifds=subifd_count)
        writer.write(STACK[:, ::2, ::2], subfiletype=1)
    assert_array_equal(read_image("a.tif").pixels, STACK)


def test_leading_thumbnail_is_not_the_image():
    append_pages([RGB[:5, :5]], subfiletype=1)
    append_pages([GRAY])
    assert_array_equal(read_image("a.tif").pixels, GRAY)


@pytest.mark.parametrize("second_page", [GRAY[::2, ::2], GRAY.T, GRAY.astype(np.uint16), RGB])
def test_unequal_pages_are_rejected(second_page):
    append_pages([GRAY, second_page], metadata=None)
    assert_rejected("a.tif", r"page 2 is .* but page 1 is \(16, 32\) uint8")


def test_full_resolution_subifd_is_rejected():
    with tifffile.TiffWriter("a.tif") as writer:
        writer.write(GRAY, subifds=1)
        writer.write(STACK[1])
    assert_rejected("a.tif", "SubIFD")


def test_incomplete_imagej_stack_is_rejected():
    tifffile.imwrite("a.tif", STACK, imagej=True, truncate=True)
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:-600])
    assert_rejected("a.tif", "declares 6 pages")


def test_tiff_with_another_suffix_is_read_completely():
    tifffile.imwrite("a.btf", STACK * np.uint16(257), bigtiff=True)
    assert_array_equal(read_image("a.btf").pixels, STACK * np.uint16(257))


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.webp", "a.mpo"])
def test_animation_is_rejected(name):
    save_frames(name, [RGB, 255 - RGB])
    assert_rejected(name, "2 frames")


def test_jpeg_with_appended_preview_is_one_photo():
    save_frames("a.mpo", [np.full_like(RGB, 200), GRAY[::2, ::2]])
    assert_array_equal(read_image("a.mpo").pixels, np.full_like(RGB, 200))


def test_files_with_several_arrays_are_rejected():
    with open("a.npy", "wb") as file:
        np.save(file, GRAY)
        np.save(file, RGB)
    assert_rejected("a.npy", "after its first array")
    np.savez("a.npz", GRAY, RGB)
    assert_rejected("a.npz", "archive")


@pytest.mark.parametrize("name", ["a.bmp", "a.ppm", "a.tga", "a.webp"])
def test_other_lossless_formats(name):
    Image.fromarray(RGB).save(name, lossless=True)
    assert_array_equal(read_image(name).pixels, RGB)


def test_other_formats_keep_16_bits_or_are_rejected():
    Path("a.pgm").write_bytes(b"P5 2 1 65535\n\x01\x02\x80\x03")
    assert run_filter("a.pgm", "b.png").tolist() == [[0x0102, 0x8003]]
    Path("a.ppm").write_bytes(b"P6 1 1 65535\n" + bytes(6))
    assert_rejected("a.ppm", "more than 8 bits")
    imagecodecs.imwrite("a.jp2", RGB * np.uint16(257))
    assert_rejected("a.jp2", "JPEG2000 is not supported")


@pytest.mark.parametrize("mode", ["YCbCr", "CMYK", "LAB"])
def test_color_spaces_become_rgb_on_every_page(mode):
    pages = [Image.fromarray(pixels).convert(mode) for pixels in (RGB, 255 - RGB)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    assert_array_equal(read_image("a.tif").pixels, [np.asarray(page.convert("RGB")) for page in pages])


def test_jpeg_compressed_ycbcr_is_converted_once():
    pixels = np.full_like(RGB, (200, 100, 20))
    tifffile.imwrite("a.tif", pixels, compression="jpeg")
    assert_allclose(read_image("a.tif").pixels, pixels, atol=2)


def test_planar_cmyk_keeps_alpha():
    planes = np.full((8, 8, 5), (0, 255, 55, 0, 90), np.uint8).transpose(2, 0, 1)
    tifffile.imwrite("a.tif", planes, photometric="separated", planarconfig="separate", extrasamples=["unassalpha"])
    assert run_filter("a.tif", "b.png")[0, 0].tolist() == [255, 0, 200, 90]


def test_min_is_white_does_not_invert_alpha():
    tifffile.imwrite("a.tif", RGBA[..., 2:], photometric="miniswhite", extrasamples=["unassalpha"])
    assert_array_equal(run_filter("a.tif", "b.png"), RGBA[..., 2:] ^ [255, 0])


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (RGBA.astype(np.uint16), {"photometric": "separated"}, "16-bit CMYK"),
        (RGBA, {"photometric": "separated", "extratags": [(332, "H", 1, 2)]}, "inks"),
        (RGB, {"photometric": "icclab"}, "ICCLAB"),
        (GRAY, {"photometric": "cfa"}, "CFA"),
        (GRAY / 255, {"photometric": "miniswhite"}, "min-is-white"),
        (RGB, {"photometric": "ycbcr", "extratags": [(529, "2I", 3, (21, 100, 72, 100, 7, 100))]}, "Coefficients"),
        (RGB, {"photometric": "minisblack", "extrasamples": ["unassalpha", "unspecified"]}, "after its alpha"),
    ],
)
def test_unsupported_samples_are_rejected(pixels, options, message):
    tifffile.imwrite("a.tif", pixels, **options)
    assert_rejected("a.tif", message)


def test_unspecified_channel_is_not_alpha(capsys):
    tifffile.imwrite("a.tif", RGBA, photometric="rgb", extrasamples=["unspecified"])
    assert_array_equal(run_filter("a.tif", "b.tif", "-f sobel"), filters.sobel(RGBA, channel_axis=-1))
    assert read_image("b.tif").color_count == 3
    assert main(["filter", "a.tif", "b.png", "-f", "box"]) == 1
    assert "neither color nor alpha" in capsys.readouterr().err


@pytest.mark.parametrize(("bit_count", "white"), [(2, 255), (4, 255), (10, 65535), (12, 65535)])
def test_tiff_bit_depth_sets_white_level(bit_count, white):
    maximum = 2**bit_count - 1
    pixels = np.array([[0, 1, 2, maximum]], np.min_scalar_type(maximum))
    tifffile.imwrite("a.tif", pixels, bitspersample=bit_count)
    assert_array_equal(run_filter("a.tif", "b.npy"), pixels)
    assert_array_equal(run_filter("a.tif", "b.png"), np.rint(pixels / maximum * white))


@pytest.mark.parametrize("scale", [1, 256, 257])
def test_palette_spans_black_to_white(scale):
    tifffile.imwrite("a.tif", GRAY, colormap=np.tile(np.arange(256, dtype=np.uint16) * scale, (3, 1)))
    assert_array_equal(run_filter("a.tif", "b.png")[..., 0], GRAY * np.uint16(257))


@pytest.mark.parametrize(("dtype", "opaque"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
@pytest.mark.parametrize("color_count", [1, 3])
def test_associated_alpha_becomes_straight(dtype, opaque, color_count):
    pixels = np.array([[[opaque / 15] * color_count + [opaque / 3], [0] * (color_count + 1)]], dtype)
    tifffile.imwrite("a.tif", pixels, photometric="rgb" if color_count == 3 else "minisblack", extrasamples=[1])
    expected = [[[opaque / 5] * color_count + [opaque / 3], [0] * (color_count + 1)]]
    assert_allclose(run_filter("a.tif", "b.tif"), expected, rtol=1e-6)


@pytest.mark.parametrize("bit_count", [1, 2, 4, 8, 16])
def test_transparent_gray_level_becomes_alpha(bit_count):
    write_png([0, 1] * 4, bit_count=bit_count, color_type=0, tRNS=b"\0\1")
    white = 65535 if bit_count == 16 else 255
    assert read_image("a.png").pixels[0, :2].tolist() == [[0, white], [white // (2**bit_count - 1), 0]]


@pytest.mark.parametrize("bit_count", [8, 16])
def test_transparent_color_becomes_alpha(bit_count):
    write_png([[1, 2, 3], [1, 2, 4]], bit_count=bit_count, color_type=2, tRNS=struct.pack(">3H", 1, 2, 3))
    assert read_image("a.png").pixels.tolist() == [[[1, 2, 3, 0], [1, 2, 4, 2**bit_count - 1]]]


def test_gif_transparency_becomes_alpha():
    Image.fromarray(GRAY).save("a.gif", transparency=int(GRAY[0, 0]))
    assert_array_equal(read_image("a.gif").pixels[..., -1] == 0, GRAY[0, 0] == GRAY)


def test_palette_alpha_is_read():
    write_png([0, 1], bit_count=4, color_type=3, PLTE=bytes([1, 2, 3, 4, 5, 6]), tRNS=bytes([100]))
    assert read_image("a.png").pixels.tolist() == [[[1, 2, 3, 100], [4, 5, 6, 255]]]


def test_opaque_alpha_survives_a_float_tiff():
    imagecodecs.imwrite("a.png", np.full((8, 8, 4), 65535, np.uint16))
    run_filter("a.png", "b.tif")
    assert (run_filter("b.tif", "c.png")[..., -1] == 255).all()


@pytest.mark.parametrize("source", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("target", ["b.png", "b.jpg", "b.tif"])
def test_icc_profile_is_copied(source, target):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(RGB).save(source, icc_profile=profile)
    run_filter(source, target)
    assert read_image(target).icc_profile == profile


def make_cmyk_profile():
    """Returns an ICC profile that maps every ink combination to white."""
    ramp = bytes(range(256))
    identity_matrix = (np.eye(3) * 65536).astype(">i4").tobytes()
    table = b"mft1\0\0\0\0\4\3\2\0" + identity_matrix + ramp * 4 + bytes([255, 128, 128] * 2**4) + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_is_converted_with_its_profile(name):
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(name, icc_profile=make_cmyk_profile())
    assert_allclose(run_filter(name, "b.png"), np.full((8, 8, 3), 255), atol=1)
    assert read_image("b.png").icc_profile is None


def test_profile_of_converted_color_space_is_not_copied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
    Image.fromarray(RGB).convert("LAB").save("a.tif", icc_profile=profile)
    run_filter("a.tif", "b.png")
    assert read_image("b.png").icc_profile is None


@pytest.mark.parametrize(("padding_mode", "pad_mode"), [("reflect", "reflect"), ("zeros", "constant")])
@pytest.mark.parametrize("pixels", [RGBA, RGBA[..., 2:].copy()])
def test_smoothing_weights_color_by_alpha(pixels, padding_mode, pad_mode):
    kernel = np.array([[1, 2, 0], [3, 5, 1], [0, 1, 4]])
    np.save("k.npy", kernel)
    Image.fromarray(pixels).save("a.png")

    def correlate(array):
        windows = sliding_window_view(np.pad(array, [(1, 1), (1, 1), (0, 0)], pad_mode), (3, 3), (0, 1))
        return (windows * kernel).sum((-2, -1))

    alpha = pixels[..., -1:] / 255
    expected = correlate(pixels[..., :-1] * alpha) / correlate(alpha) * correlate(np.ones_like(alpha))
    result = run_filter("a.png", "b.npy", f"-k k.npy --padding-mode {padding_mode}")
    assert_allclose(result[..., :-1], expected, rtol=1e-6)
    assert_array_equal(result[..., -1], pixels[..., -1])


@pytest.mark.parametrize("options", ["-f box --size 5", "-f gaussian --sigma 6", "-k k.npy"])
def test_transparent_colors_do_not_affect_visible_pixels(options):
    np.save("k.npy", np.random.default_rng(3).random((31, 31)))
    is_visible = GRAY > 200
    pixels = np.where(is_visible[..., None], np.uint8([10, 120, 250, 77]), RGBA * np.uint8([1, 1, 1, 0]))
    Image.fromarray(pixels).save("a.png")
    assert_array_equal(run_filter("a.png", "b.png", options)[is_visible], pixels[is_visible])
