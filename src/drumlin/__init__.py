"""Drumlin finds the clusters in a stream of events, and says whether there are any."""
