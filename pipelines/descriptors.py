"""Keeps our files from taking the number of a standard stream that was closed."""

import os


def fill_standard_descriptors() -> None:
    """Otherwise a library's message for descriptor 2 would land in whatever was opened next."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
