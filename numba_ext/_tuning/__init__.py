"""`autotune`: timing a host function with each choice of its parameters, and keeping the best."""
