"""The serving core: `Core.submit(Upload) -> Decision`. Every door calls it, and it knows nothing of HTTP."""
