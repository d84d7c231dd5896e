"""When to abstain, and the statistics that certify it."""
