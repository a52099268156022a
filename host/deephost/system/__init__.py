"""What any program needs of the operating system: an event loop, locks, atomic writes and clocks."""
