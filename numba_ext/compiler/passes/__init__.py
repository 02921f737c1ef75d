"""The steps that change a kernel's code. `pipeline` runs them in order. Private."""
