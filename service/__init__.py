"""The service around the models: sources, stores, destinations and the command line."""
