# Instruction set selection.

def get_isa_names():
    """The instruction sets that this CPU supports."""
    names = []
    while pyconv_isa_name(len(names)):
        names.append(pyconv_isa_name(len(names)).decode())
    return names


def get_isa():
    return pyconv_get_isa().decode()


def set_isa(str name):
    if pyconv_set_isa(name.encode(errors="replace")) != PYCONV_OK:
        raise ValueError(f"instruction set is {name!r}, expected one that this CPU supports: {', '.join(get_isa_names())}")
    invalidate_plans()


def spin_arithmetic(cnp.dtype dtype not None, int64_t iteration_count):
    """Runs a register-only arithmetic loop, and returns its number of floating-point operations."""
    return pyconv_spin_arithmetic(to_element_type(dtype), iteration_count)
