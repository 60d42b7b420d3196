"""OpenPBS and PBS Professional 18 and later, and Torque's queue."""
