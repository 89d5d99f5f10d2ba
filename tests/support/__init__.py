"""Code that the tests share. pytest puts tests/ on `sys.path`, so this package imports as `support`."""
