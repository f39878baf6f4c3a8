"""Tuning of the C allocator, for the processes that are ours: commands and workers."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """glibc gives large freed blocks back to the kernel, and each is then faulted in again page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
