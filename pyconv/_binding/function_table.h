// The table through which other extensions call pyconv.h. include/pyconv_import.h is the importing side.
#ifndef PC_FUNCTION_TABLE_H
#define PC_FUNCTION_TABLE_H

#define PYCONV_OWNS_TABLE // this module calls the functions directly
#include "pyconv_import.h"

__attribute__((visibility("hidden"))) extern pyconv_function_table pc_function_table;

#endif
