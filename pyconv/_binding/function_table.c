#include "function_table.h"

#include "thread_count.h"

#define TABLE_ENTRY(name) .name = pyconv_##name,

pyconv_function_table pc_function_table = {.api_major = PYCONV_API_MAJOR,
                                           .api_minor = PYCONV_API_MINOR,
                                           .current_runtime = pc_get_current_runtime,
                                           PYCONV_FUNCTIONS(TABLE_ENTRY)};
