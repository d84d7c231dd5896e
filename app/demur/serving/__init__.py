"""The serving core: every door gives `Core` an `Upload` and gets a `Decision`. It knows nothing of HTTP."""
