#include "pyconv.h"

const char *pyconv_status_text(pyconv_status status) {
    switch (status) {
    case PYCONV_OK:
        return "success";
    case PYCONV_INVALID:
        return "inconsistent shapes, types or options";
    case PYCONV_UNSUPPORTED:
        return "unsupported algorithm or instruction set";
    case PYCONV_NO_MEMORY:
        return "out of memory";
    }
    return "unknown status";
}
