// Precedes each file of a sanitized build. Forced inlining and unrolling only make the kernels faster, and with
// every access instrumented they would take many minutes to compile.
#include "runtime/common.h"

#undef PC_INLINE
#define PC_INLINE static inline
#undef PC_UNROLLED
#define PC_UNROLLED(i, count) for (int i = 0; i < (count); i++)
