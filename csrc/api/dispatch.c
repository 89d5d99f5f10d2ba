#include "api/dispatch.h"

#include <stdatomic.h>

// These follow VECTOR_TYPES and SCALAR_TYPES in flags.mk. The 8- and 16-bit types have only filter kernels.
#define EACH_TABLE(X, isa)                                                                                             \
    X(isa, FLOAT32) X(isa, FLOAT64) X(portable, INT64) X(portable, UINT64) X(portable, LONG_DOUBLE)
#define EACH_FILTER_TABLE(X, isa) EACH_TABLE(X, isa) X(isa, INT16) X(isa, UINT16) X(isa, INT8) X(isa, UINT8)
#define DECLARE_TABLE(isa, type) extern const pc_dispatch_table pc_table_##isa##_##type;
#define DECLARE_FILTER_TABLE(isa, type) extern const pc_filter_kernels pc_filter_table_##isa##_##type;
#define DECLARE_TABLES(isa) EACH_TABLE(DECLARE_TABLE, isa) EACH_FILTER_TABLE(DECLARE_FILTER_TABLE, isa)
#define TABLE_ENTRY(isa, type) [PYCONV_##type] = &pc_table_##isa##_##type,
#define FILTER_ENTRY(isa, type) [PYCONV_##type] = &pc_filter_table_##isa##_##type,
#define ISA_ENTRY(isa, check)                                                                                          \
    {                                                                                                                  \
        #isa, check, {EACH_TABLE(TABLE_ENTRY, isa)}, { EACH_FILTER_TABLE(FILTER_ENTRY, isa) }                          \
    }

DECLARE_TABLES(avx512)
DECLARE_TABLES(avx2)
DECLARE_TABLES(neon)
DECLARE_TABLES(portable)

static bool is_always_supported(void) { return true; }

#if defined(__x86_64__)
static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

// The fastest comes first.
static const pc_isa isas[] = {
#if defined(__x86_64__)
    ISA_ENTRY(avx512, has_avx512),
    ISA_ENTRY(avx2, has_avx2),
#elif defined(__aarch64__)
    ISA_ENTRY(neon, is_always_supported),
#endif
    ISA_ENTRY(portable, is_always_supported),
};

static _Atomic(const pc_isa *) current_isa;

// Null past the last one that this CPU supports.
static const pc_isa *get_supported_isa(int index) {
    for (int i = 0; i < PC_LENGTH(isas); i++)
        if (isas[i].is_supported() && index-- == 0)
            return &isas[i];
    return NULL;
}

const pc_isa *pc_get_current_isa(void) {
    if (!current_isa)
        atomic_compare_exchange_strong(&current_isa, &(const pc_isa *){NULL}, get_supported_isa(0));
    return current_isa;
}

const char *pyconv_isa_name(int index) {
    const pc_isa *isa = get_supported_isa(index);
    return isa ? isa->name : NULL;
}

const char *pyconv_get_isa(void) { return pc_get_current_isa()->name; }

pyconv_status pyconv_set_isa(const char *name) {
    for (int i = 0; name && get_supported_isa(i); i++)
        if (!strcmp(get_supported_isa(i)->name, name)) {
            current_isa = get_supported_isa(i);
            return PYCONV_OK;
        }
    return PYCONV_UNSUPPORTED;
}

double pyconv_spin_arithmetic(pyconv_type type, int64_t rounds) {
    return pc_get_current_isa()->tables[type == PYCONV_FLOAT64 ? PYCONV_FLOAT64 : PYCONV_FLOAT32]->spin_arithmetic(
        rounds);
}
