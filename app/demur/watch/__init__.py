"""Sequential tests of whether a certificate still applies: drift, which needs no labels, and the audit. No I/O."""
