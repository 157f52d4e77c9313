"""The transfer study: models x seeds x training fractions, each trained once and scored on every test fraction.

``study`` turns the request into runs, ``folder`` stores them, ``local`` or ``cluster`` hands them to the processes
of ``pool``, in which ``cell`` does the work, and ``report`` writes it up. ``driver.sweep`` is ``zoo.sweep``.
"""
