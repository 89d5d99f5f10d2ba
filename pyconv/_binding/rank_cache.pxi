# Shares one plan among small operands of all shapes, so that a loop over kernels does not plan each of them.

cdef class RankCache(PlanCache):
    """A PlanCache that keys arrays by their type and rank alone. The first two are the image and the kernel.

    The planner returns None, or a function that takes those two and returns their plan or None. After None, and after
    an exception in the planner, the result is `fallback(*arguments)`.
    """

    cdef object fallback

    def __init__(self, planner, *, Py_ssize_t array_count, fallback):
        super().__init__(planner, array_count=array_count)
        self.fallback = fallback

    def __call__(self, *arguments):
        select_plan = self.get_selector(arguments)
        plan = None if select_plan is None else select_plan(arguments[0], arguments[1])
        return self.fallback(*arguments) if plan is None else plan

    cdef object get_selector(self, tuple arguments):
        cdef Py_ssize_t index
        cdef cnp.ndarray array
        if len(arguments) < max(2, self.array_count):
            return None
        cdef call_key builder
        init_key(&builder)
        for index in range(len(arguments)):
            if index >= self.array_count:
                append_value(&builder, arguments[index], False)
                continue
            array = arguments[index]
            if array is None or not 0 < cnp.PyArray_SIZE(array) <= MAX_SHARED_ELEMENT_COUNT:
                return None
            append_array_type(&builder, array)

        key = self.finish_key(&builder)
        select_plan = self.look_up(key)
        if select_plan is None:
            try:
                select_plan = self.planner(*copy_lists(arguments)) or UNCACHEABLE
            except Exception:  # The fallback raises any error again.
                select_plan = UNCACHEABLE
            self.store(key, select_plan)
        return None if select_plan is UNCACHEABLE else select_plan


def count_outputs(cnp.ndarray image not None, cnp.ndarray kernel not None, int padding_factor):
    """With a total padding of `padding_factor * (size - 1)` for each size of `kernel`. 0 if one exceeds the image's."""
    cdef Py_ssize_t count = image.ndim == kernel.ndim
    for axis in range(image.ndim if count else 0):
        if kernel.shape[axis] > image.shape[axis]:
            return 0
        count *= image.shape[axis] + (padding_factor - 1) * (kernel.shape[axis] - 1)
    return count
