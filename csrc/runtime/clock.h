// The monotonic clock.
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t pc_get_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}
