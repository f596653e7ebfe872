"""The disk: versions of files, safe reading, and when ``stat`` may be trusted."""
