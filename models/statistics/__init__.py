"""Statistical routines that several models share."""
