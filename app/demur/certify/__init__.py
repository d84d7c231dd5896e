"""The statistics of certificates: what is promised, the evidence for it, and the threshold that it supports. No I/O."""
