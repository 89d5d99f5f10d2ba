"""Option values for tests."""


class MutableInteger:
    """Like a scalar tensor: it is hashed by identity, and its value can change."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value
