"""Every operation through Python, HTTP and the command line, on each engine, beside a baseline."""
