"""Labelled images -> an abstain policy and its certificate."""

from demur.calibration.procedure import Calibration, calibrate
from demur.calibration.request import Request

__all__ = ["Calibration", "Request", "calibrate"]
