"""Turns the arguments of a public function into a validated plan, with one planner per operator.

Each `plan_*` function has a memoized `get_*_plan`, which takes positional arguments only: they are its cache key.
Options travel as plain tuples, because constructing a named tuple would add a tenth to the time of a small call.
"""
