// Comparing C++'s types with Python's, and describing them to it.
// _bridge.py appends this file and bridge.cuh to a source. It renames every word in them but
// keywords and the nx_ names, so that no macro of the source can touch them.
struct __half;
struct __nv_bfloat16;

namespace __nx {

// Python's types. Numbers, __half, __nv_bfloat16 and void stand for themselves.
template <class Target> struct nx_pointer {};
template <class Part> struct nx_complex {};
template <long offset, class Type> struct nx_field {};
template <long size, class... Fields> struct nx_struct {};
template <class Item, long count> struct nx_array {};
template <class Struct> struct nx_record {};  // a parameter: the address of a struct

// Python reads a Code and a function type from the mangled name of one nx_report.
template <long...> struct Code {};
template <class Answer, class Function> extern __device__ char nx_report;
// Any other verdict is the number of an argument.
enum : long { AGREES = 0, WRONG_RESULT = 1000, WRONG_COUNT, NOT_CALLABLE, DEDUCES_STRUCT };

template <long... a, long... b> __device__ Code<a..., b...> operator+(Code<a...>, Code<b...>);
template <long argument, bool in_braces> struct nx_place {};
template <class T> struct Is { using type = T; };
template <class T> __device__ T &&any();
template <bool> struct Only {};
template <> struct Only<true> { using type = int; };
template <class, class> constexpr bool same = false;
template <class T> constexpr bool same<T, T> = true;
template <class T> struct Bare : Is<T> {};
template <class T> struct Bare<const T> : Bare<T> {};
template <class T> struct Bare<volatile T> : Is<T> {};
template <class T> struct Bare<const volatile T> : Is<T> {};
template <class T> struct Bare<T *__restrict__> : Is<T *> {};
template <class T> struct Bare<T *const __restrict__> : Is<T *> {};
template <class T> struct Bare<T &> : Bare<T> {};
template <class T> struct Bare<T &&> : Bare<T> {};
template <class T> using bare = typename Bare<T>::type;
template <class T> struct Innermost : Is<T> {};
template <class T, size_t n> struct Innermost<T[n]> : Innermost<T> {};
template <class T> using innermost = bare<typename Innermost<bare<T>>::type>;
template <class T> struct Pointee {};
template <class T> struct Pointee<T *> : Is<T> {};
template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;
template <class T> constexpr bool is_reference = same<T, T &>;
template <class T> constexpr bool is_const = same<T, const T>;
template <class T> constexpr bool is_const<T &> = is_const<T>;
template <class T, class... Any> constexpr bool among = (same<T, Any> || ...);

// NumPy's letters, and: c for char, which is either sign; e for enum; h and g for the halves.
template <class T>
constexpr char kind = same<T, bool> ? 'b' : same<T, char> ? 'c' : among<T, float, double> ? 'f'
    : among<T, signed char, short, int, long, long long> ? 'i'
    : among<T, unsigned char, unsigned short, unsigned, unsigned long, unsigned long long> ? 'u'
    : __is_enum(T) ? 'e' : same<T, __half> ? 'h' : same<T, __nv_bfloat16> ? 'g' : 0;
template <class T> constexpr bool is_half = kind<T> == 'h' || kind<T> == 'g';
template <class T> constexpr bool is_float = kind<T> == 'f' || is_half<T>;
template <class T> constexpr bool is_integer = kind<T> && !is_float<T>;

// Looking inside structs. _bridge.py writes Reflect<n>, since only a structured binding can.
template <long n> struct Reflect {};
template <class T> union Room { char unused; T value; __device__ constexpr Room() : unused() {} };
template <class T> constexpr Room<T> room{};
template <class... M> struct Members { long offsets[sizeof...(M)]; };
template <class T, long n> __device__ constexpr auto takes(int)
    -> decltype(Reflect<n>::braces((T *)nullptr), true) { return __is_aggregate(T); }
template <class T, long n> __device__ constexpr bool takes(long) { return false; }
template <class T, long n> constexpr bool has_members = takes<T, n>(0) && !takes<T, n + 1>(0);
template <class T> __device__ constexpr auto is_pair(int)
    -> decltype(any<T>().first, any<T>().second, true) { return true; }
template <class T> __device__ constexpr bool is_pair(long) { return false; }
template <class T> __device__ constexpr auto is_std_array(int)
    -> decltype(any<typename T::value_type>(), any<T>()[0], true) { return has_members<T, 1>; }
template <class T> __device__ constexpr bool is_std_array(long) { return false; }
// A structured binding reaches these two through get<>, whose addresses are not constants.
template <class T, long n> __device__ constexpr auto find_members() {
    if constexpr (n == 1 && is_std_array<T>(0))
        return Members<typename T::value_type[sizeof(T) / sizeof(typename T::value_type)]>{{0}};
    else if constexpr (n == 2 && is_pair<T>(0) && !has_members<T, 2>)
        return Members<decltype(T::first), decltype(T::second)>{
            {(const char *)&room<T>.value.first - (const char *)&room<T>,
             (const char *)&room<T>.value.second - (const char *)&room<T>}};
    else
        return Reflect<n>::template members<T>();
}
template <class T, long n> constexpr auto members = find_members<T, n>();
template <class T> __device__ auto complex_part(int)
    -> decltype(any<T>().imag(), Is<typename T::value_type>());
template <class T> __device__ Is<void> complex_part(long);
template <class T> using ComplexPart = typename decltype(complex_part<T>(0))::type;
template <class T> __device__ constexpr bool is_plain_struct() {
    if constexpr (__is_class(T) && !is_half<T>)
        return __has_trivial_destructor(T) && !__is_polymorphic(T);
    else
        return false;
}

// Whether C++'s T is Python's D.
template <class D> struct Fit {
    template <class T> __device__ static constexpr bool test() {
        if constexpr (same<D, void> || is_half<D> || !kind<T>)
            return same<T, D>;
        else
            return sizeof(T) == sizeof(D) &&
                   (kind<T> == kind<D> ||
                    ((kind<T> == 'c' || kind<T> == 'e' || kind<D> == 'c') && is_integer<T> &&
                     is_integer<D> && kind<T> != 'b' && kind<D> != 'b'));
    }
};
template <class T, class D> constexpr bool fits = Fit<bare<D>>::template test<bare<T>>();
template <class D> struct Fit<nx_pointer<D>> {
    template <class T> __device__ static constexpr bool test() {
        if constexpr (!is_pointer<T>)
            return false;
        else if constexpr (is_const<D> && !is_const<typename Pointee<T>::type>)
            return false;
        else if constexpr (among<void, bare<D>, bare<typename Pointee<T>::type>>)
            return true;
        else
            return fits<innermost<typename Pointee<T>::type>, D>;
    }
};
template <class D> struct Fit<nx_record<D>> {
    template <class T> __device__ static constexpr bool test() {
        return fits<T, D> || fits<T, nx_pointer<D>>;
    }
};
template <class D, long count> struct Fit<nx_array<D, count>> {
    template <class T> __device__ static constexpr bool test() {
        if constexpr (same<T, innermost<T>>)
            return false;
        else
            return sizeof(T) == count * sizeof(innermost<T>) && fits<innermost<T>, D>;
    }
};
template <class D> struct Fit<nx_complex<D>> {
    template <class T> __device__ static constexpr bool test() {
        if constexpr (same<ComplexPart<T>, void>)
            return fits<T, nx_struct<2 * sizeof(D), nx_field<0, D>, nx_field<sizeof(D), D>>>;
        else
            return same<ComplexPart<T>, D> && sizeof(T) == 2 * sizeof(D);
    }
};
template <long size, long... offsets, class... D>
struct Fit<nx_struct<size, nx_field<offsets, D>...>> {
    enum : long { n = sizeof...(D) };
    template <class... M> __device__ static constexpr bool each(Members<M...> found) {
        long i = 0;
        return ((found.offsets[i++] == offsets && fits<M, D>) && ...);
    }
    template <class M> __device__ static constexpr bool inside(Members<M>) { return test<M>(); }
    template <class T> __device__ static constexpr bool test() {
        if constexpr (!same<T, innermost<T>>)
            return sizeof(T) == size && size == n * sizeof(any<T>()[0]) &&
                   (fits<decltype(any<T>()[0]), D> && ...);
        else if constexpr (!is_plain_struct<T>())
            return false;
        else if constexpr (sizeof(T) != size || !same<ComplexPart<T>, void>)
            return false;
        else if constexpr (n != 1 && has_members<T, 1>)
            return inside(members<T, 1>);
        else if constexpr (takes<T, 1>(0) && !has_members<T, n>)
            return false;
        else
            return each(members<T, n>);
    }
};

// T as a Code: a letter and a size; then an array's item, or a struct's count and members.
enum : long { MAX_DESCRIBED = 16 };
template <class T, long n = 1> __device__ constexpr long member_count() {
    if constexpr (n > MAX_DESCRIBED)
        return is_pair<T>(0) ? 2 : 0;
    else if constexpr (has_members<T, n>)
        return n;
    else
        return member_count<T, n + 1>();
}
template <class T> __device__ constexpr auto describe();
template <class T, long n, long i, class M, class... Rest> __device__ constexpr auto describe_each() {
    using Own = decltype(Code<members<T, n>.offsets[i]>() + describe<bare<M>>());
    if constexpr (sizeof...(Rest) == 0)
        return Own();
    else
        return decltype(Own() + describe_each<T, n, i + 1, Rest...>())();
}
template <class T, class... M> __device__ constexpr auto describe_members(Members<M...>) {
    constexpr long n = sizeof...(M);
    return decltype(Code<'s', sizeof(T), n>() + describe_each<T, n, 0, M...>())();
}
template <class T> __device__ constexpr auto describe() {
    if constexpr (same<T, void>)
        return Code<'v', 0>();
    else if constexpr (__is_enum(T))
        return describe<__underlying_type(T)>();
    else if constexpr (kind<T> != 0)
        return Code<kind<T>, is_half<T> ? 2 : sizeof(T)>();
    else if constexpr (is_pointer<T>) {
        using Target = bare<typename Pointee<T>::type>;
        if constexpr (kind<Target> != 0)
            return decltype(Code<'p', 8>() + describe<Target>())();
        else
            return Code<'p', 8, 'v', 0>();
    } else if constexpr (!same<T, innermost<T>>)
        return decltype(Code<'a', sizeof(T)>() + describe<bare<decltype(any<T>()[0])>>())();
    else if constexpr (among<ComplexPart<T>, float, double>)
        return Code<'x', sizeof(T)>();
    else if constexpr (!is_plain_struct<T>())
        return Code<'?', 0>();
    else if constexpr (member_count<T>() == 0)
        return Code<'?', 0>();
    else
        return describe_members<T>(members<T, member_count<T>()>);
}

}  // namespace __nx
