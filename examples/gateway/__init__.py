"""A small agent gateway with several profiles, whose files may all change while it runs.

Run ``python -m examples.gateway`` for a tour. Read home, auth, access, routing and skills for
the cached loaders, records for the stamps, and app for the gateway and its frozen worker.
"""
