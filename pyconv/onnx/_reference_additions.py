"""The standard operators that ONNX's reference evaluator lacks, or implements incompletely or too slowly.

The evaluator looks up an operator by its class name, and passes every attribute of the schema by keyword.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from onnx import helper
from onnx.reference.op_run import OpRun

from pyconv.onnx._recurrent import GRU, LSTM, RNN
from pyconv.typing import Array

_ML_DOMAIN = "ai.onnx.ml"


class Optional(OpRun):
    """An optional is its value, or None, as the evaluator's other operators expect. Its own `Optional` is a list."""

    def _run(self, value: Any = None, **attributes: Any) -> tuple[Any]:
        return (value,)

    def _check_and_fix_outputs(self, res: tuple[Any, ...]) -> tuple[Any, ...]:
        return res  # The base class rejects None.


class Identity(Optional):
    """Passes an empty optional too."""


class NonMaxSuppression(OpRun):
    """The evaluator's own loops over pairs of boxes in Python, and a detector has thousands of boxes."""

    def _run(
        self,
        boxes: Array,
        scores: Array,
        max_count: Array | None = None,
        iou_threshold: Array | None = None,
        score_threshold: Array | None = None,
        *,
        center_point_box: int,
    ) -> tuple[Array]:
        if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise ValueError(f"boxes has shape {boxes.shape}, expected (batch, count, 4) for scores {scores.shape}")
        corners = np.split(boxes, 2, -1)
        if center_point_box:
            centers, sizes = corners
            corners = [centers - sizes / 2, centers + sizes / 2]
        lower, upper = np.sort(corners, 0)
        max_iou = 0 if iou_threshold is None else iou_threshold.item()
        selected = []
        for batch_index, class_index in np.ndindex(scores.shape[:2]):
            class_scores = scores[batch_index, class_index]
            candidates = np.argsort(-class_scores, stable=True)
            if score_threshold is not None:
                candidates = candidates[class_scores[candidates] > score_threshold.item()]
            kept = _suppress_boxes(lower[batch_index], upper[batch_index], candidates, max_iou)
            count = 0 if max_count is None else min(max(max_count.item(), 0), len(candidates))
            selected += [(batch_index, class_index, box_index) for box_index in islice(kept, count)]
        return (np.array(selected, np.int64).reshape(-1, 3),)


def _suppress_boxes(lower: Array, upper: Array, candidates: Array, max_iou: float) -> Iterator[int]:
    """Yields each candidate whose intersection over union with every one yielded before is at most `max_iou`."""
    while candidates.size:
        best = candidates[0]
        yield best
        candidates = candidates[1:]
        other_lower = lower[candidates]
        other_upper = upper[candidates]
        intersections = (np.minimum(upper[best], other_upper) - np.maximum(lower[best], other_lower)).clip(0).prod(-1)
        unions = (upper[best] - lower[best]).prod() + (other_upper - other_lower).prod(-1) - intersections
        candidates = candidates[~(intersections / unions > max_iou)]  # Two empty boxes give NaN, and both stay.


class OneHot(OpRun):
    """The evaluator's own fails on a `depth` of shape (1,), which exporters write."""

    def _run(self, indices: Array, depth: Array, values: Array, *, axis: int) -> tuple[Array]:
        class_count = int(depth.item())
        indices = indices.astype(np.int64)[..., None]
        is_hot = np.where(indices < 0, indices + class_count, indices) == np.arange(class_count)
        return (values[np.moveaxis(is_hot, -1, axis).astype(np.intp)],)


class MaxRoiPool(OpRun):
    def _run(self, x: Array, rois: Array, *, pooled_shape: list[int], spatial_scale: float) -> tuple[Array]:
        out = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)  # An empty bin gives 0.
        for roi, pooled in zip(rois, out, strict=True):
            corners = roi[1:] * np.float32(spatial_scale)
            left, top, right, bottom = np.trunc(corners + np.copysign(0.5, corners)).astype(int)
            for row, rows in enumerate(_split_into_bins(top, bottom, pooled_shape[0])):
                for column, columns in enumerate(_split_into_bins(left, right, pooled_shape[1])):
                    window = x[int(roi[0]), :, rows, columns]
                    if window.size:
                        pooled[:, row, column] = window.max((1, 2))
        return (out,)


def _split_into_bins(first: int, last: int, bin_count: int) -> list[slice]:
    """The bounds are computed in float32, as in Caffe and ONNX Runtime."""
    bounds = np.arange(bin_count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(bin_count))
    starts = np.maximum(first + np.floor(bounds[:-1]).astype(int), 0)
    stops = np.maximum(first + np.ceil(bounds[1:]).astype(int), 0)
    return list(map(slice, starts, stops, strict=True))


class Multinomial(OpRun):
    def _run(self, logits: Array, *, dtype: int, sample_size: int, seed: float | None) -> tuple[Array]:
        generator = np.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))
        noise = generator.gumbel(size=(len(logits), sample_size, logits.shape[1]))
        return ((logits[:, None] + noise).argmax(-1).astype(helper.tensor_dtype_to_np_dtype(dtype)),)


class CastMap(OpRun):
    op_domain = _ML_DOMAIN

    def _run(self, mapping: dict[int, Any], *, cast_to: str, map_form: str, max_map: int) -> tuple[Array]:
        keys = sorted(mapping) if map_form == "DENSE" else range(max_map)
        if cast_to == "TO_STRING":
            return (np.array([[str(mapping.get(key, "0")) for key in keys]], object),)
        numbers = np.array([[float(mapping.get(key, 0)) for key in keys]])
        return (numbers.astype(np.int64 if cast_to == "TO_INT64" else np.float32),)


class CategoryMapper(OpRun):
    op_domain = _ML_DOMAIN

    def _run(
        self, x: Array, *, cats_int64s: list[int], cats_strings: list[str], default_int64: int, default_string: str
    ) -> tuple[Array]:
        if x.dtype.kind == "i":
            strings = dict(zip(cats_int64s, cats_strings, strict=True))
            return (np.array([strings.get(key, default_string) for key in x.flat], object).reshape(x.shape),)
        integers = dict(zip(cats_strings, cats_int64s, strict=True))
        return (np.array([integers.get(key, default_int64) for key in x.flat], np.int64).reshape(x.shape),)


class ZipMap(OpRun):
    op_domain = _ML_DOMAIN

    def _run(
        self, x: Array, *, classlabels_int64s: list[int] | None, classlabels_strings: list[str] | None
    ) -> tuple[list[dict[Any, float]]]:
        labels = classlabels_int64s or classlabels_strings or ()
        return ([dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()],)


ADDED_OPERATORS: list[type[OpRun]] = [
    CastMap,
    CategoryMapper,
    GRU,
    Identity,
    LSTM,
    MaxRoiPool,
    Multinomial,
    NonMaxSuppression,
    OneHot,
    Optional,
    RNN,
    ZipMap,
]
