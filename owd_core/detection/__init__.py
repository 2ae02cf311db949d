"""Two kinds of network behind one interface, with their post-processing and calibration."""
