// The calling thread's rounding and flush-to-zero modes.
#pragma once

#include "runtime/common.h"

#if defined(__x86_64__)
enum { PC_MXCSR_FLAGS = 0x3f }; // the register also records exceptions

PC_INLINE uint32_t pc_get_float_mode(void) { return __builtin_ia32_stmxcsr() & ~PC_MXCSR_FLAGS; }
PC_INLINE void pc_set_float_mode(uint32_t mode) {
    __builtin_ia32_ldmxcsr(mode | (__builtin_ia32_stmxcsr() & PC_MXCSR_FLAGS));
}
#elif defined(__aarch64__)
PC_INLINE uint32_t pc_get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
PC_INLINE void pc_set_float_mode(uint32_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode)); }
#else
#include <fenv.h>

PC_INLINE uint32_t pc_get_float_mode(void) { return fegetround(); }
PC_INLINE void pc_set_float_mode(uint32_t mode) { fesetround(mode); }
#endif
