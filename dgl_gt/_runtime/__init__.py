"""What everything else stands on: the DGL import, kernel compilation, devices, files and argument checks."""
