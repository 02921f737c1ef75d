"""Kernels that numba-cuda's front end misreads. Each must do to a 4 x 4 array what Python does."""

import numpy as np
from numba.cuda.extending import overload, register_jitable

KERNELS = []


def kernel(function):
    KERNELS.append(function)
    return function


@register_jitable
def same(m):
    return m


def zero():
    return 0


overload(zero, inline="always")(lambda: lambda: 0)


# Stores


@kernel
def store_to_a_captured_array(m):
    flags = m[0]

    def outer():
        assert flags[0] == 1

        def empty():
            pass

        empty()
        slot = 2
        slot = 2
        flags[slot] = 9

    outer()


@kernel
def store_to_a_row_from_a_loop(m):
    def column():
        return m[0, 0]

    for row in m:
        row[column()] = 9


@kernel
def store_to_a_returned_array(m):
    def column():
        return m[0, 0]

    same(m)[1, column()] = 9


@kernel
def store_to_an_unpacked_view(m):
    def both():
        return m[0], m[1]

    low, high = both()
    low[m[0, 1]] = 7
    high[m[0, 1]] = 9


@kernel
def store_to_a_view_of_another_type(m):
    def column():
        return m[0, 0]

    m[1].view(np.uint64)[column()] = 9


@kernel
def store_beside_an_inlined_overload(m):
    same(m)[zero(), m[0, 0]] = 9


@kernel
def store_to_an_array_in_a_tuple(m):
    def column():
        return m[0, 0]

    pair = (m[2], 1)
    pair[0][column()] = 9


# Arguments


@kernel
def some_defaults_given(m):
    def mix(a, b=2, c=3):
        return 100 * a + 10 * b + c

    m[0, 0], m[0, 1], m[0, 2] = mix(1), mix(1, 5), mix(1, 5, 7)


@kernel
def keywords(m):
    def mix(a, b=2, c=3):
        return 100 * a + 10 * b + c

    m[0, 0], m[0, 1] = mix(1, c=7), mix(1, c=4, b=6)


@kernel
def keywords_without_defaults(m):
    def mix(a, b, *, c):
        return 100 * a + 10 * b + c

    m[0, 0] = mix(b=1, a=2, c=3)


@kernel
def default_read_at_the_definition(m):
    def first(value=m[0, 0]):
        return value

    m[0, 0] = 50
    m[1, 1] = first()


@kernel
def default_from_a_variable_that_changes(m):
    n = m[0, 1]

    def get(value=n):
        return value

    n = n + 40
    m[1, 1] = get() + 100 * n


@kernel
def any_number_of_arguments(m):
    def last(*items):
        return items[-1]

    m[0, 0] = last(m[1], m[2])[0]


# Variables of the enclosing function


@kernel
def nonlocal_once(m):
    n = 0

    def bump():
        nonlocal n
        n += 5

    bump()
    bump()
    m[0, 0] = n


@kernel
def nonlocal_twice(m):
    n = 0

    def bump():
        nonlocal n
        n += 5
        n *= 3

    bump()
    m[0, 0] = n


@kernel
def nonlocal_in_branches(m):
    n = 0

    def choose(value):
        nonlocal n
        if value > 1:  # noqa: SIM108
            n = 7
        else:
            n = 9

    choose(m[0, 0])
    m[1, 0] = n
    choose(m[0, 1])
    m[1, 1] = n


@kernel
def nonlocal_in_a_loop(m):
    total = 0

    def add(row):
        nonlocal total
        for item in row:
            total += item

    add(m[1])
    m[0, 0] = total


@kernel
def nonlocal_beside_an_inner_function(m):
    n = 0

    def outer():
        nonlocal n

        def five():
            return 5

        n = five()

    outer()
    m[0, 0] = n


@kernel
def nonlocal_from_two_levels_down(m):
    n = 1

    def outer():
        def inner():
            nonlocal n
            n += 5

        inner()
        inner()

    outer()
    m[0, 0] = n


@kernel
def nonlocal_swapped(m):
    a, b = m[0, 0], m[0, 1]

    def swap():
        nonlocal a, b
        a, b = b, a

    swap()
    m[1, 0], m[1, 1] = a, b


@kernel
def read_after_a_change(m):
    n = 1

    def get():
        return n

    m[0, 0] = get()
    n = m[0, 2]
    m[0, 1] = get()


@kernel
def read_before_a_call_changes_it(m):
    n = m[0, 0]

    def bump():
        nonlocal n
        n += 10
        return n

    m[1, 0] = n + bump()


@kernel
def one_calls_another(m):
    n = m[0, 0]

    def bump():
        nonlocal n
        n += 10

    def twice():
        bump()
        bump()
        return n

    m[1, 0] = twice()
    m[1, 1] = n


@kernel
def nonlocal_of_a_nested_function(m):
    def outer(row):
        n = 0

        def bump():
            nonlocal n
            n += 1

        def twice():
            bump()
            bump()

        twice()
        row[n] = 70 + n

    outer(m[0])
    outer(m[1])


@kernel
def read_two_levels_down_after_a_change(m):
    n = 1

    def bump():
        nonlocal n
        n += 1

    def outer():
        def get():
            return n

        bump()
        return get()

    for row in m:
        row[0] = outer()


@kernel
def default_in_a_loop(m):
    for i in range(4):
        n = m[i, 0]

        def get(step, value=n, scale=3):
            return step + scale * value

        n += 100
        m[i, 1] = get(n)


@kernel
def function_as_a_default(m):
    def double(x):
        return 2 * x

    def apply(x, how=double, then=abs):
        return then(how(x))

    m[0, 0] = apply(-m[1, 1])


# Assignment expressions


@kernel
def assigned_in_a_test(m):
    if 0 < (size := abs(m[0, 0])) <= 5:
        m[1, 1] = size + 40


@kernel
def assigned_after_a_read(m):
    a = m[0, 1]
    m[0, 0] = a + ((a := 7) if m[0, 0] else 0) + 100 * a
    m[1, 1] = a + (a := a + 1) * a


@kernel
def assigned_in_a_loop_of_a_nested_function(m):
    last = 0

    def search():
        nonlocal last
        while (last := last + 1) * last < 30:
            m[1, 1] += last

    search()
    m[0, 0] = last
