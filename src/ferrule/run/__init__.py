"""What every kind of run shares: the request, how it is advanced, and the ways to call it."""
