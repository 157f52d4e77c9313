"""Many trainings at once. ``driver.sweep`` plans runs, executes those that the store lacks, and reports on all."""
