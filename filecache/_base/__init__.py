"""Small things that every part needs: clocks, interruptions and weak references."""
