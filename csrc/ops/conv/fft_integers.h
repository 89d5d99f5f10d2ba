// Exact sums of integers by FFT: results are rounded, and operands are split into limbs that are small enough for that.
#pragma once

#include "ops/conv/fft_planes.h"
#include "ops/conv/fft_tile.h"

// pc_transform_planes() for float64 planes of integers up to `maximum`, and integer weights below 2^weight_bits.
pyconv_status pc_correlate_integers(const pc_fft_tile *tile, pc_fft_planes planes, real maximum, int weight_bits,
                                    pc_worker *worker) PC_PER_TARGET(pc_correlate_integers);
