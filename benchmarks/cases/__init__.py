"""The workloads: the case types, the suite's fixed cases, and the seeded random cases."""
