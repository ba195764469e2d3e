"""The HTTP service. `app.py` has its routes, and `request.py` what happens around each one."""
