"""The parts of the fault run, which test_faults.py puts together."""
