// The part of fmt that its shared library would supply. That library would load the system's C++
// library, which a preloaded stand-in must leave the program to choose; see m4/xe_tests.m4.
#include <fmt/format-inl.h>

template auto fmt::detail::thousands_sep_impl<char>(locale_ref) -> thousands_sep_result<char>;
template auto fmt::detail::decimal_point_impl<char>(locale_ref) -> char;
