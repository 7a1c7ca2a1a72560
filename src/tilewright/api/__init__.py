"""The functions behind `tw.build` and `tw.tune`."""
