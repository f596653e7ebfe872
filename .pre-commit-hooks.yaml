- id: filecache-scan
  name: filecache scan
  description: Find caches that trust a file's timestamp, or never look at the file again.
  # A time is followed across modules, so this reads the whole tree, once, and reports on the
  # files that pre-commit passes.
  entry: filecache scan --pre-commit
  language: python
  types_or: [python, jupyter]
  require_serial: true
