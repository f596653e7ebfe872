"""A loader that fails open, for ``filecache audit`` to find."""

import json

from filecache import cached_by_file, read_text

ALLOWLIST = "gateway/sample/allowlist.json"


@cached_by_file(ALLOWLIST, tags="allowlist", keep_last_on=ValueError)
def allowed():
    return json.loads(read_text(ALLOWLIST))
