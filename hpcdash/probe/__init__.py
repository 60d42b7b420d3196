"""The program that runs on the cluster: Python 3.6, standard library only."""
