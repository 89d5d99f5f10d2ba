"""Times pyconv against other libraries. README.md in this directory lists the commands."""
