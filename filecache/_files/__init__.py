"""The disk: clocks, versions of files, safe reading, and when ``stat`` may be trusted."""
