"""What crosses between Python and C: types, calls and prototypes. Private."""
