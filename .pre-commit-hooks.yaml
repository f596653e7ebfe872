- id: filecache-scan
  name: filecache scan
  description: Find caches that trust a file's timestamp, or never look at the file again.
  entry: filecache scan .
  language: python
  types: [python]
  # A time is followed across modules, so the changed files alone are not enough.
  pass_filenames: false
