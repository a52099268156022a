"""Start hosts quickly, by forking a process that has the libraries loaded."""
