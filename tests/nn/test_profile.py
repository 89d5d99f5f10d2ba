"""`Network.profile`."""

import itertools
import time

import numpy as np
import pytest

from pyconv import nn
from pyconv._diagnostics import force_method

X = np.ones((2, 8, 6, 6), np.float32)


@pytest.fixture
def net():
    return nn.build(
        nn.Sequential(
            conv=nn.Conv2d(8, 16, 3),
            relu=nn.ReLU(),
            depthwise=nn.Conv2d(16, 16, 3, groups=16),
            first=nn.Conv2d(16, 8, 1),
            second=nn.Conv2d(8, 8, 1),
            ceil=nn.Op("Ceil"),
        )
    )


def test_profile_describes_each_step(net):
    steps = net.profile(X, runs=1).steps
    assert [(step.nodes, step.operators, step.kind, step.uses_numpy) for step in steps] == [
        (("conv", "relu"), ("Conv", "Relu"), "Conv", False),
        (("depthwise",), ("Conv",), "Conv (depthwise)", False),
        (("first",), ("Conv",), "Conv (pointwise)", False),
        (("second",), ("Conv",), "Conv (pointwise)", False),
        (("ceil",), ("Ceil",), "Ceil", True),
    ]
    assert (steps[0].input_shape, steps[0].output_shape) == (X.shape, (2, 16, 4, 4))
    assert net.summary(X.shape).endswith(f"{sum(step.multiplications for step in steps):,}")


def test_profile_reports_the_method_that_runs(net):
    with force_method("forward", "im2col_nhwc"):
        assert [step.method for step in net.profile(X, runs=1).steps] == ["im2col_nhwc"] * 4 + [None]


def test_profile_totals_and_table(net, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks) * 1e-6)
    profile = net.profile(X)
    assert profile.seconds == pytest.approx(5e-6)
    assert next(iter(profile.seconds_by_kind.items())) == ("Conv (pointwise)", pytest.approx(2e-6))
    lines = [" ".join(line.split()) for line in str(profile).splitlines()]
    assert lines[2].endswith("(2, 8, 6, 6) (2, 16, 4, 4) 0.001 20.0% 73.7")
    assert "ceil Ceil NumPy (2, 8, 2, 2) (2, 8, 2, 2) 0.001 20.0%" in lines
    assert "Conv (pointwise) 2 0.002 40.0% 1.5" in lines


def test_profile_of_output_copy_and_of_empty_input():
    net = nn.build(nn.Identity())
    assert [(step.nodes, step.kind) for step in net.profile(X, runs=1).steps] == [((), "Output copy")]
    assert "Total" in str(net.profile(X[:0], runs=1))


def test_profile_rejects_invalid_arguments(net):
    with pytest.raises(ValueError, match="runs"):
        net.profile(X, runs=0)
    with pytest.raises(TypeError, match="one input for each"):
        net.profile()
