# Validation and planning take far longer than a small convolution, and depend on no array's values.

cdef enum:
    MAX_CACHED_PLANS = 1024

cdef Py_ssize_t plan_generation = 0


cdef void invalidate_plans() noexcept:
    """Empties every PlanCache, after a change to a setting that plans depend on."""
    global plan_generation
    plan_generation += 1


cdef object UNCACHEABLE = object()


cdef object copy_lists(value):
    if type(value) is tuple or type(value) is list:
        return type(value)([copy_lists(item) for item in value])
    return value


cdef class PlanCache:
    """Memoizes a planner by its positional arguments. The first `array_count` are keyed by layout, not by value.

    A list is keyed by its items. A call with any other mutable argument is planned every time.
    """

    cdef object planner
    cdef Py_ssize_t array_count, generation
    cdef dict plans
    cdef tuple last_key

    def __init__(self, planner, *, Py_ssize_t array_count):
        self.planner = planner
        self.array_count = array_count
        self.plans = {}

    def __call__(self, *arguments):
        return self.get_plan(arguments)

    cdef object get_plan(self, tuple arguments):
        cdef call_key builder
        cdef Py_ssize_t index
        init_key(&builder)
        for index in range(len(arguments)):
            append_value(&builder, arguments[index], index < self.array_count)
        key = self.finish_key(&builder)
        plan = self.look_up(key)
        if plan is UNCACHEABLE:
            return self.planner(*arguments)
        if plan is None:
            plan = self.planner(*copy_lists(arguments))  # the plan may keep its options
            self.store(key, plan)
        return plan

    cdef tuple finish_key(self, const call_key *builder):
        """Returns None if the call has no key. A repeated call reuses the last key, which has cached its hash."""
        if not builder.is_valid:
            return None
        if self.last_key is not None and is_same_key(builder, self.last_key):
            return self.last_key
        key = pack_key(builder)
        self.last_key = key
        return key

    cdef object look_up(self, tuple key):
        """The plan, None if there is none yet, or UNCACHEABLE if `key` is None or unhashable."""
        if key is None:
            return UNCACHEABLE
        if self.generation != plan_generation:
            self.generation = plan_generation
            self.plans = {}
        try:
            return self.plans.get(key)
        except TypeError:
            return UNCACHEABLE

    cdef int store(self, tuple key, plan) except -1:
        if len(self.plans) >= MAX_CACHED_PLANS:
            self.plans = {}
        self.plans[key] = plan
        return 0
