"""Makes every Python process that has this folder on PYTHONPATH meet what a recent Mac offers.

Descriptor locks have Darwin's number and layout, no process can be pinned, and there is no /proc or
/sys.
"""

import errno
import fcntl
import os
import struct
import sys

_LINUX_COMMAND, _DARWIN_COMMAND = getattr(fcntl, "F_OFD_SETLK", None), 90
_fcntl = fcntl.fcntl


def _darwins_fcntl(file, command, argument=0):
    if command != _DARWIN_COMMAND:
        return _fcntl(file, command, argument)
    start, length, pid, kind, whence = struct.unpack_from("qqihh", argument)
    if length <= 0 or pid or whence != os.SEEK_SET:
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    return _fcntl(file, _LINUX_COMMAND, struct.pack("hhqqi4x", kind, whence, start, length, 0))


def _hide_linux(event, arguments):
    """psutil keeps its view, since on a Mac it has other means."""
    if event in ("open", "os.listdir", "os.scandir"):
        is_hidden = str(arguments[0]).startswith(("/proc", "/sys"))
        if is_hidden and not sys._getframe(1).f_globals["__name__"].startswith("psutil"):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


if sys.platform == "linux":
    fcntl.F_OFD_SETLK, fcntl.fcntl = _DARWIN_COMMAND, _darwins_fcntl
    del os.sched_getaffinity, os.sched_setaffinity
    sys.addaudithook(_hide_linux)
