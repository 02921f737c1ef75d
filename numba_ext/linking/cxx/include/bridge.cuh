// Calls a C++ function with arguments from Python, and says whether their types agree.
// _bridge.py writes one nx_bridge for each call.
#pragma nv_diag_suppress 2361  // Trial calls narrow on purpose.

namespace __nx {

// A wrapper gets numbers and pointers by value, and the address of anything else.
template <class D> constexpr bool by_value = kind<D> && !is_half<D>;
template <class D> __device__ auto wire_of() {
    if constexpr (by_value<D>)
        return D();
    else
        return (void *)nullptr;
}
template <class D> using Wire = decltype(wire_of<D>());

template <class D> struct Addressed : Is<void> {};
template <class D> struct Addressed<nx_pointer<D>> : Is<D> {};
template <class D> struct Addressed<nx_record<D>> : Is<D> {};
template <class D> using Referent = typename Addressed<D>::type;

// Whether a parameter of type A takes Python's D.
template <class A, class D, bool converts> __device__ constexpr bool accepts() {
    if constexpr (is_reference<A> && !same<bare<Referent<D>>, void>)
        return (is_const<A> || !is_const<Referent<D>>) && fits<innermost<A>, Referent<D>>;
    else if constexpr (is_reference<A> && !is_const<A>)
        return false;  // The write would be lost.
    else if constexpr (converts && kind<D> && kind<bare<A>>)
        return is_float<bare<A>> || !is_float<D>;
    else
        return fits<A, D>;
}
template <class A, class D> __device__ __nx_inline decltype(auto) pass(Wire<D> wire) {
    using T = bare<A>;
    if constexpr (by_value<D>)
        return static_cast<T>(wire);
    else if constexpr (is_half<D>)
        return static_cast<T>(*(D *)wire);
    else if constexpr (is_reference<A> && !is_pointer<T>)
        return *(T *)wire;
    else if constexpr (is_reference<A> && !same<bare<Referent<D>>, void>)
        return *(T *)wire;  // A reference to a pointer, and Python gave that pointer's address.
    else if constexpr (is_pointer<T>)
        return (T)wire;
    else
        return T(*(T *)wire);
}

// Converts only to types that D fits, so that overload resolution finds them. It cannot be
// copied, so that no template takes it for a value.
template <class D> struct Proxy {
    Wire<D> wire;
    __device__ __nx_inline explicit Proxy(Wire<D> given) : wire(given) {}
    Proxy(const Proxy &) = delete;
    template <class T, typename Only<fits<T, D>>::type = 0>
    __device__ __nx_inline operator T() const { return pass<T, D>(wire); }
};
template <class D> struct Proxy<nx_record<D>> {
    void *wire;
    __device__ __nx_inline explicit Proxy(void *given) : wire(given) {}
    Proxy(const Proxy &) = delete;
    template <class T, typename Only<fits<T, nx_pointer<D>>>::type = 0>
    __device__ __nx_inline operator T() const { return (T)wire; }
    template <class T, typename Only<fits<T, D> && !is_const<D>>::type = 0>
    __device__ __nx_inline operator T &() const { return *(T *)wire; }
    template <class T, typename Only<fits<T, D> && is_const<D>>::type = 0, class = void>
    __device__ __nx_inline operator T() const { return *(const T *)wire; }
};

// For trial calls: a value that converts to one type, and one that only a template can take.
template <class Wanted, class T> constexpr bool stands_for = same<Wanted, T>;
template <class Wanted, class T> constexpr bool stands_for<Wanted *, T *> =
    among<T, Wanted, const Wanted>;
template <class Wanted> struct Exactly {
    Exactly(const Exactly &) = delete;
    template <class T, typename Only<stands_for<Wanted, bare<T>>>::type = 0>
    __device__ operator T() const;
};
struct Unrelated { Unrelated(const Unrelated &) = delete; };

// Templates deduce only from real types. Those come first; proxies then reach such as enums.
enum Style { REAL, REAL_NUMBERS, PROXIES };
template <class D, Style style> __device__ __nx_inline auto argument(Wire<D> wire) {
    using Target = Referent<D>;
    if constexpr (kind<D> && style != PROXIES)
        return pass<D, D>(wire);
    else if constexpr (style == REAL && same<D, nx_pointer<Target>> &&
                       (kind<bare<Target>> || same<bare<Target>, void>))
        return (Target *)wire;
    else
        return Proxy<D>(wire);
}
template <class D, Style style> using Argument = decltype(argument<D, style>(any<Wire<D>>()));

template <class R, class... A> struct Signature { using type = R(A...); };
struct Deducer {
    template <class R, class... A> __device__ static Signature<R, A...> nx_deduce(R (*)(A...));
};
template <long i, class First, class... Rest> struct Nth : Nth<i - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> : Is<First> {};
template <class... A> struct Arguments {
    template <long i> __device__ static typename Nth<i, A...>::type nx_get();
};

// F is generated, and does things with the function's name. This is whether a call compiles
// with Bs for argument i, in braces or not. Braces hide them from template deduction.
template <class F, class Others, long i, bool braced, class... B> __device__ constexpr auto tries(int)
    -> decltype(F::template nx_replacing<Others>(nx_place<i, braced>(), any<B>()...), true) {
    return true;
}
template <class, class, long, bool, class...> __device__ constexpr bool tries(long) { return false; }

// R is the declared result, unless the call is `inferred`, where numbers convert as in C++.
template <class F, bool inferred, class R, class... D> struct Bridge {
    enum : long { n = sizeof...(D) };

    // The function's type, or void if the name has overloads or deduces template arguments.
    template <class X> __device__ static auto deduce(int) -> decltype(F::nx_address(X()));
    template <class X> __device__ static Is<void> deduce(long);
    using Found = decltype(deduce<Deducer>(0));
    using nx_function = typename Found::type;

    template <Style style, class X = F> __device__ static constexpr auto callable(int)
        -> decltype(X::nx_call(any<Argument<D, style>>()...), true) { return true; }
    template <Style style> __device__ static constexpr bool callable(long) { return false; }
    template <class X, class... A> __device__ static constexpr auto has_exactly(int)
        -> decltype(X::nx_cast((decltype(X::nx_call(any<A>()...))(*)(A...)) nullptr), true) {
        return true;
    }
    template <class...> __device__ static constexpr bool has_exactly(long) { return false; }
    template <Style real = REAL> __device__ static constexpr bool is_exact() {
        return has_exactly<F, Argument<D, real>...>(0);
    }

    template <class Result, class... A>
    __device__ static constexpr long count(Signature<Result, A...>) {
        return sizeof...(A);
    }
    __device__ static constexpr bool goes_by_prototype() {
        if constexpr (same<nx_function, void>)
            return false;
        else if constexpr (inferred)
            return count(Found()) == n && !callable<REAL>(0);
        else
            return true;
    }
    __device__ static constexpr Style style() {
        if constexpr (callable<REAL>(0))
            return REAL;
        else
            return callable<REAL_NUMBERS>(0) ? REAL_NUMBERS : PROXIES;
    }

    template <class Result, class... A>
    __device__ static constexpr long judge_prototype(Signature<Result, A...>) {
        if constexpr (sizeof...(A) != n)
            return WRONG_COUNT;
        else {
            long i = 0;
            return ((++i, accepts<A, D, inferred>()) && ...) ? AGREES : i;
        }
    }

    template <long i, bool braced, class... B> __device__ static constexpr bool takes_at() {
        return tries<F, Arguments<Argument<D, style()>...>, i, braced, B...>(0);
    }
    // Braces can also make a struct, such as float2, and that would take a second value.
    template <long i, class Type> __device__ static constexpr bool has_parameter() {
        using One = Exactly<Type>;
        return takes_at<i, false, One>() ||
               (takes_at<i, true, One>() && !takes_at<i, true, One, One>());
    }
    template <long i> __device__ static constexpr bool is_converted() {
        using Given = typename Nth<i, D...>::type;
        using Passed = Argument<Given, style()>;
        if constexpr (same<Passed, Proxy<Given>> || (inferred && kind<Given> != 'f'))
            return false;
        else if constexpr (!takes_at<i, true>() && !takes_at<i, true, Passed>())
            return false;  // Its parameter's type is deduced from it.
        else if constexpr (inferred)
            return !has_parameter<i, float>() && !has_parameter<i, double>();
        else if constexpr (is_pointer<Passed>)
            return !has_parameter<i, Passed>() && !has_parameter<i, void *>();
        else
            return !has_parameter<i, Passed>();
    }
    template <long i> __device__ static constexpr bool deduces_proxy() {
        using Given = typename Nth<i, D...>::type;
        if constexpr (same<Argument<Given, style()>, Proxy<Given>>)
            return takes_at<i, false, Unrelated>();
        else
            return false;
    }
    template <long i = 0> __device__ static constexpr long judge_each() {
        if constexpr (i == n)
            return AGREES;
        else if constexpr (deduces_proxy<i>())
            return DEDUCES_STRUCT;
        else if constexpr (is_exact())
            return judge_each<i + 1>();
        else
            return is_converted<i>() ? i + 1 : judge_each<i + 1>();
    }

    __device__ static constexpr long judge_arguments() {
        if constexpr (goes_by_prototype())
            return judge_prototype(Found());
        else if constexpr (!callable<style()>(0))
            return NOT_CALLABLE;
        else
            return judge_each();
    }

    template <class Result, class... A> __device__ __nx_inline static auto
    call_by_prototype(Signature<Result, A...>, Wire<D>... wires) {
        return F::nx_call(pass<A, D>(wires)...);
    }
    __device__ __nx_inline static auto call(Wire<D>... wires) {
        if constexpr (goes_by_prototype())
            return call_by_prototype(Found(), wires...);
        else
            return F::nx_call(argument<D, style()>(wires)...);
    }
    template <class X = Bridge> using Result = bare<decltype(X::call(any<Wire<D>>()...))>;

    __device__ static constexpr long judge() {
        if constexpr (judge_arguments() != AGREES)
            return judge_arguments();
        else if constexpr (inferred)
            return AGREES;
        else
            return fits<Result<>, R> ? AGREES : WRONG_RESULT;
    }
    template <class Unused, class... A> __device__ static constexpr auto
    describe_wrong(Signature<Unused, A...>) {
        using Wrong = bare<typename Nth<judge() - 1, A...>::type>;
        if constexpr (is_pointer<Wrong>)
            return Code<>();
        else
            return describe<Wrong>();
    }
    // The verdict, and the type that Python needs or has wrong.
    __device__ static constexpr auto nx_answer() {
        if constexpr (judge() == (inferred ? AGREES : WRONG_RESULT))
            return decltype(Code<judge()>() + describe<Result<>>())();
        else if constexpr (goes_by_prototype() && judge() != AGREES && judge() < WRONG_RESULT)
            return decltype(Code<judge()>() + describe_wrong(Found()))();
        else
            return Code<judge()>();
    }

    // Compiles whatever the verdict is, so that Python can explain a bad one.
    __device__ __nx_inline static void nx_run(void *result, Wire<D>... wires) {
        if constexpr (judge() == AGREES) {
            using T = Result<>;
            if constexpr (same<T, void>)
                call(wires...);
            else if constexpr (by_value<R>)
                *(R *)result = static_cast<R>(call(wires...));
            else {
                const T value = call(wires...);
                memcpy(__builtin_assume_aligned(result, alignof(T)), &value, sizeof(T));
            }
        }
    }
};

// Python's int64 is both long long and long, and its int8 both signed char and char.
template <class D> struct Synonym : Is<D> {};
template <> struct Synonym<long long> : Is<long> {};
template <> struct Synonym<unsigned long long> : Is<unsigned long> {};
template <> struct Synonym<signed char> : Is<char> {};
template <class D> struct Synonym<const D> : Is<const typename Synonym<D>::type> {};
template <class D> struct Synonym<nx_pointer<D>> : Is<nx_pointer<typename Synonym<D>::type>> {};
template <class F, class... D> struct Spelling {
    template <class... Others> using Real = Arguments<Argument<Others, REAL>...>;
    template <long i, class Type> __device__ static constexpr bool is_parameter() {
        using One = Exactly<Argument<Type, REAL>>;
        return tries<F, Real<D...>, i, true, One>(0) ||
               tries<F, Real<typename Synonym<D>::type...>, i, true, One>(0);
    }
    template <long i> __device__ static constexpr auto choose() {
        using Usual = typename Nth<i, D...>::type;
        using Other = typename Synonym<Usual>::type;
        if constexpr (same<Usual, Other>)
            return Is<Usual>();
        else
            return Nth<is_parameter<i, Other>() && !is_parameter<i, Usual>(), Usual, Other>();
    }
    template <bool inferred, class R, class... Chosen> __device__ static constexpr auto bridge() {
        if constexpr (sizeof...(Chosen) == sizeof...(D))
            return Is<Bridge<F, inferred, R, Chosen...>>();
        else
            return bridge<inferred, R, Chosen...,
                          typename decltype(choose<sizeof...(Chosen)>())::type>();
    }
};
template <class F, bool inferred, class R, class... D>
using nx_bridge = typename decltype(Spelling<F, D...>::template bridge<inferred, R>())::type;

}  // namespace __nx
