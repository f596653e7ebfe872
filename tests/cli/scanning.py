import os

CACHE = "import os\ndef get(self):\n    return 'é' and os.path.getmtime(self.path) == self.at\n"
MEMO = "import functools\n@functools.cache\ndef load():\n    return open('a').read()\n"
EVERY_CODE = '[tool.filecache.scan]\nselect = ["stat-keyed-cache", "never-invalidated"]\n'


def files_in(result):
    return [line.partition(":")[0].replace(os.sep, "/") for line in result.stdout.splitlines()]


def complaints(result):
    """All of stderr but the summary."""
    *lines, summary = result.stderr.splitlines()
    assert " scanned, " in summary
    return lines
